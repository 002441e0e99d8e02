"""The export of a dataset that is labelled or scored."""

from collections.abc import Iterator

from promptmill.jobs.batches.export import Export
from promptmill.jobs.core.records import Batch, Json
from promptmill.jobs.datasets.labels.labeller import Labeller, Weighed
from promptmill.jobs.datasets.labels.report import LabelReport
from promptmill.jobs.datasets.labels.spec import LabelSpec
from promptmill.jobs.datasets.planning import InputSummary
from promptmill.jobs.ledger.database import Database


class LabelledExport(Export):
    def __init__(self, database: Database, batch: Batch, summary: InputSummary, spec: LabelSpec) -> None:
        super().__init__(database, batch, summary, batch.dataset or {})
        self._labeller = Labeller(spec, self._weighed)

    def answer_fields(self, choice: Json) -> Json:
        return self._labeller.columns(choice.get("label_logprobs"))

    def answer_text(self, choice: Json) -> str:
        return self._labeller.decide(choice["label_logprobs"]).label

    def label_report(self) -> LabelReport:
        return self._labeller.report()

    def _weighed(self) -> Iterator[Weighed]:
        completed = (row for row in self.rows(logprobs=False) if row.state == "completed")
        return (
            Weighed(self.place(row), self.own_fields(row), row.result["choices"][0]["label_logprobs"])
            for row in completed
        )
