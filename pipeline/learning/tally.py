"""The report of a step that learns: what was found before any row was labelled, and counts of the rows."""

from collections import Counter
from typing import Any, Literal, NamedTuple

from typing_extensions import TypedDict

from promptmill.pipeline.labels.report import GoldReport, LabelReport
from promptmill.pipeline.learning.figures import Figures, Measure

Decider = Literal["known", "model", "learner"]


class Certificate(TypedDict):
    agreement: float
    sample_rows: int
    confidence_cut: float  # rows that the learner is no surer of go to the model


class Findings(TypedDict):
    labels: list[str]
    encoder: str
    figures: Figures | None  # None if there is no learner yet
    is_waiting: bool  # for answers, without which some rows have no label
    is_from_file: bool  # the learner
    is_measured_here: bool  # and not on the table that the learner's file was made from
    model: LabelReport | None  # of the rows that it answered before the others were labelled
    certificate: Certificate | None
    review_rows: int
    warnings: list[str]


class Decided(NamedTuple):
    label: str
    by: Decider


class LearningTally:
    def __init__(self, gold: str | None, state: dict[str, Any] | None) -> None:
        state = state or {}
        self._gold, self._counts, self._by = gold, Counter[str](state.get("counts")), Counter[str](state.get("by"))
        self._findings: Findings | None = state.get("findings")

    def add(self, note: Decided | Findings) -> None:
        if isinstance(note, Decided):
            self._counts[note.label] += 1
            self._by[note.by] += 1
        else:
            self._findings = note

    def state(self) -> dict[str, Any]:
        """It has the pairs where `confusion_table` reads them."""
        pairs = {"pairs": own["pairs"] if (own := self._accuracy) else []}
        own_state = {"counts": dict(self._counts), "by": dict(self._by), "findings": self._findings}
        return own_state | {"calibrated": {"pairs": []}, "plain": pairs}

    @property
    def _accuracy(self) -> Measure | None:
        return figures["accuracy"] if self._findings and (figures := self._findings["figures"]) else None

    def summary(self) -> LabelReport:
        found: dict[str, Any] = dict(self._findings or {})
        model = found.get("model") or {}
        report: LabelReport = {
            "counts": dict.fromkeys(found.pop("labels", ()), 0) | self._counts,
            "mean_label_mass": model.get("mean_label_mass"),
            "calibration": model.get("calibration"),
            "gold": self._gold_report(),
            "warnings": found.pop("warnings", []),
        }
        if found:
            report["learning"] = found | {"decided_by": dict(self._by)}
        return report

    def _gold_report(self) -> GoldReport | None:
        """The learner's accuracy, where every reader of a label report looks for it."""
        if not (own := self._accuracy):
            return None
        return {
            "column": self._gold or "known",
            "known_rows": own["rows"],
            "unmatched_rows": 0,
            "unmatched_lines": [],
            "baseline": own["baseline"],
            "plain": {
                "accuracy": own["accuracy"],
                "margin": own["margin"],
                "calibration_error": own["calibration_error"],
                "mean_absolute_error": own["mean_absolute_error"],
            },
            "calibrated": None,
            "by_label": own["by_label"],
            "confusions": own["confusions"],
        }
