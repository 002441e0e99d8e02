"""The export of a dataset that is labelled or scored."""

from array import array
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from promptmill.batches.export import Export
from promptmill.core.outcomes import DecisionOutcome
from promptmill.core.records import Batch, BatchJob, Json
from promptmill.ledger.database import Database
from promptmill.pipeline.labels.accuracy import Confusion
from promptmill.pipeline.labels.labeller import Labeller, Weighed
from promptmill.pipeline.labels.report import LabelReport
from promptmill.pipeline.labels.spec import LabelSpec
from promptmill.pipeline.planning import InputSummary


class RowLabel(TypedDict):
    label: str
    output: str | float  # as in the export: the label, or on a scale the expected score
    confidence: float
    label_mass: float
    probabilities: dict[str, float]
    uncalibrated: str
    known: str | None


class Survey(NamedTuple):
    ranking: "array[int]"  # the indexes of the ended rows: the least sure first, and last those that have no label
    table: list[Confusion]  # of known rows, right ones too


class LabelledExport(Export):
    def __init__(self, database: Database, batch: Batch, summary: InputSummary, spec: LabelSpec) -> None:
        super().__init__(database, batch, summary, batch.dataset or {})
        self.labels = spec.label_list
        self._labeller = Labeller(spec, self._weighed)

    def answer_fields(self, choice: Json) -> Json:
        return self._labeller.columns(choice.get("label_logprobs"))

    def answer_text(self, choice: Json) -> str:
        return self._labeller.decide(choice["label_logprobs"]).label

    def label_report(self) -> LabelReport:
        return self._labeller.report()

    def label_of(self, row: BatchJob) -> RowLabel | None:
        if row.state != "completed":
            return None
        choice = vars(row.choices[0])
        columns = self.answer_fields(choice)
        return {
            "label": self.answer_text(choice),
            "output": columns["output"],
            "confidence": columns["confidence"],
            "label_mass": columns["label_mass"],
            "probabilities": {label: columns[f"p_{label}"] for label in self.labels},
            "uncalibrated": choice["text"],
            "known": self._labeller.known_label(self.own_fields(row)),
        }

    def survey(self) -> Survey:
        indexes, confidences, pairs = array("q"), array("d"), Counter[tuple[str, str]]()
        for row in self.rows(logprobs=False):
            is_labelled = row.state == "completed"
            decision = self._labeller.decide(row.result_as(DecisionOutcome).label_logprobs[0]) if is_labelled else None
            indexes.append(row.row_index)
            confidences.append(decision.confidence if decision else np.inf)
            if decision and (known := self._labeller.known_label(self.own_fields(row))):
                pairs[known, decision.label] += 1
        ranking = array("q", np.asarray(indexes)[np.argsort(confidences, kind="stable")].tobytes())
        return Survey(ranking, [{"known": known, "given": given, "rows": n} for (known, given), n in pairs.items()])

    def _weighed(self) -> Iterator[Weighed]:
        completed = (row for row in self.rows(logprobs=False) if row.state == "completed")
        return (
            Weighed(self.place(row), self.own_fields(row), row.result_as(DecisionOutcome).label_logprobs[0])
            for row in completed
        )
