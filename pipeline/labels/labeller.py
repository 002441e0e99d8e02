"""From a dataset's stored weights to its label columns and its report. Nothing here runs the model."""

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

from promptmill.core.decisions import Decision
from promptmill.core.validation import shown
from promptmill.pipeline.labels.accuracy import Scorecard
from promptmill.pipeline.labels.calibration import Calibration, Correction
from promptmill.pipeline.labels.gold import Gold
from promptmill.pipeline.labels.report import GoldReport, LabelCounts, LabelReport
from promptmill.pipeline.labels.spec import LabelSpec

MAX_UNMATCHED_LINES = 1000
_DIGITS = 6


class Weighed(NamedTuple):
    place: str
    fields: dict[str, Any]
    label_logprobs: list[float]


class Labeller:
    def __init__(self, spec: LabelSpec, rows: Callable[[], Iterable[Weighed]]) -> None:
        """`rows` goes through the rows in input order: once for a calibration, and once for a report."""
        self._labels = spec.label_list
        self._names = ["output", *spec.label_columns]
        self._is_scale = spec.scale is not None
        self._calibrates = spec.calibrate
        self._gold = Gold(spec.gold, self._labels) if spec.gold else None
        self._rows = rows

    def decide(self, label_logprobs: list[float]) -> Decision:
        return self._decide(label_logprobs, self._calibration.correction if self._calibration else None)

    def columns(self, label_logprobs: list[float] | None) -> dict[str, Any]:
        """A row that failed has no weights."""
        if label_logprobs is None:
            return dict.fromkeys(self._names)
        decision = self.decide(label_logprobs)
        numbers = (decision.confidence, decision.mass, *decision.probabilities)
        output = _short(decision.expected_score) if self._is_scale else decision.label
        return dict(zip(self._names, (output, *map(_short, numbers)), strict=True))

    def known_label(self, fields: dict[str, Any]) -> str | None:
        number = self._gold.number_of(self._gold.cell(fields)) if self._gold else None
        return None if number is None else self._labels[number]

    def report(self) -> LabelReport:
        calibration, counts = self._calibration, LabelCounts(self._labels)
        plain, calibrated = Scorecard(self._labels, self._is_scale), Scorecard(self._labels, self._is_scale)
        unmatched_rows, unmatched_lines = 0, list[str]()
        for place, fields, label_logprobs in self._rows():
            decision = self.decide(label_logprobs)
            counts.add(decision.label, decision.mass)
            if self._gold is None or (cell := self._gold.cell(fields)) is None:
                continue
            if (number := self._gold.number_of(cell)) is None:
                unmatched_rows += 1
                unmatched_lines += [f"{place}: {shown(cell)}"] * (unmatched_rows <= MAX_UNMATCHED_LINES)
                continue
            plain.add(self._decide(label_logprobs, None), self._labels[number])
            if calibration:
                calibrated.add(self._decide(label_logprobs, calibration.held_out(label_logprobs)), self._labels[number])
        gold = None
        if self._gold:
            gold = _gold_report(self._gold.column, plain, calibrated, unmatched_rows, unmatched_lines)
        if calibration is None:
            return counts.report("Try `dataset.calibrate`, and `dataset.gold` to see whether it helps.", None, gold)
        return counts.report(
            "Try another prompt or a larger model.", "gold" if calibration.fitted_rows else "mean", gold
        )

    @cached_property
    def _calibration(self) -> Calibration | None:
        if not self._calibrates:
            return None
        gold = self._gold
        rows = ((row.label_logprobs, gold.number_of(gold.cell(row.fields)) if gold else None) for row in self._rows())
        return Calibration(len(self._labels), rows)

    def _decide(self, label_logprobs: list[float], correction: Correction | None) -> Decision:
        decision = Decision.of(self._labels, label_logprobs)
        return decision._replace(probabilities=correction.apply(label_logprobs)) if correction else decision


def _short(number: float) -> float:
    """A small probability keeps its digits."""
    return float(f"{number:.{_DIGITS}g}")


def _gold_report(
    column: str, plain: Scorecard, calibrated: Scorecard, unmatched_rows: int, unmatched_lines: list[str]
) -> GoldReport:
    rows, used = plain.known.total(), calibrated if calibrated.known else plain
    [(commonest, commonest_rows)] = plain.known.most_common(1) or [("", 0)]
    return {
        "column": column,
        "known_rows": rows,
        "unmatched_rows": unmatched_rows,
        "unmatched_lines": unmatched_lines,
        "baseline": {"label": commonest, "accuracy": commonest_rows / rows} if rows else None,
        "plain": plain.accuracy() if rows else None,
        "calibrated": calibrated.accuracy() if calibrated.known else None,
        "by_label": used.by_label() if rows else {},
        "confusions": used.confusions(),
    }
