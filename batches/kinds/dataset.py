"""A batch made from a file of rows and a `DatasetSpec`."""

from collections import Counter
from collections.abc import Generator
from functools import cached_property

from promptmill.batches.export import Export
from promptmill.batches.kinds.base import BatchKind, line_error, refused_row
from promptmill.batches.labelled import LabelledExport
from promptmill.batches.request import BatchRequest
from promptmill.batches.selection import CheckedSelection, Progress, Selection
from promptmill.batches.stencil import ResultLines
from promptmill.batches.writing import Write
from promptmill.core.limits import check_limits, over_limit
from promptmill.core.outcomes import RequestError
from promptmill.core.records import ACCEPTED, Batch, BatchJob, Json, NewJob, Tally
from promptmill.core.requests import Sampling
from promptmill.ledger import files
from promptmill.ledger.database import Database
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.planning import InputSummary, check_input, plan_rows
from promptmill.queueing.backend import Backend
from promptmill.wire.batch_lines import CHAT


class DatasetKind(BatchKind):
    field = "dataset"

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        # For its plain fields only. Validating it again would compile its template and schema.
        self._given = DatasetSpec.model_construct(**batch.dataset or {})
        self._tally = batch.tally or Tally()
        self.adds_rows_as_needed = self._given.target is not None
        self.has_enough_rows = self._tally.accepted == self._given.target

    @staticmethod
    def new_columns(request: BatchRequest, backend: Backend) -> Json:
        assert request.dataset is not None
        spec, settings = request.dataset.with_seed(), backend.settings
        if name := min(request.model_fields_set & {"model", "seed", "defaults"}, default=None):
            message = f"With `dataset`, the model and sampling fields go inside it, not in `{name}`."
            raise RequestError(message, param=name)
        check_limits(spec, settings)
        if spec.attempts_allowed > settings.max_rows:
            message = over_limit(f"`max_attempts` allows {spec.attempts_allowed:,} rows", settings.max_rows, "max_rows")
            raise RequestError(message, param="dataset.max_attempts", code="limit_exceeded")
        if spec.raw and spec.thinking and spec.asks_for_reasoning:
            message = "`dataset.thinking` needs the chat template, which `dataset.raw` turns off."
            raise RequestError(message, param="dataset.thinking", code="unsupported_parameter")
        backend.check_thinking(model := backend.known_model(spec.model), spec, "dataset.thinking")
        return {
            "endpoint": request.endpoint or CHAT,
            "model": model,
            "seed": spec.seed,
            "dataset": spec.model_dump(mode="json", exclude_unset=True),
            "tally": Tally() if spec.selects else None,
        }

    def check_input(self, backend: Backend) -> Json:
        with self._input_on_disk(backend.database) as (path, filename):
            report = check_input(path, filename, self._spec)
        if report.errors:
            return {"errors": [line_error(bad.code, bad.message, bad.line, bad.param) for bad in report.errors]}
        return {"file_rows": report.first_rows, "dataset_state": report.state}

    def new_rows(self, backend: Backend) -> Generator[NewJob]:
        batch = self.batch
        with files.spooled(backend.database, batch.input_file_id) as path:
            for row in plan_rows(path, self._spec, batch.dataset_state or {}, batch.total, batch.file_rows or 0):
                try:
                    check_limits(row.request, backend.settings)
                except RequestError as error:
                    yield refused_row(row.position, row.custom_id, row.source, error)
                else:
                    yield NewJob(row.position, row.request, row.custom_id, row.source)

    def export(self, database: Database) -> Export:
        batch = self.batch
        summary = InputSummary.of(batch)
        if self._given.label_list:
            return LabelledExport(database, batch, summary, self._given)
        settings = batch.dataset or {}
        schema = Sampling(response_format=settings.get("response_format")).answer_schema
        return Export(database, batch, summary, settings, schema)

    def result_lines(self, database: Database) -> tuple[ResultLines, ResultLines]:
        export, batch = self.export(database), self.batch
        return (
            export.result_file(export.kept_lines) if batch.completed else (),
            export.result_file(export.rejected_lines) if batch.tally or batch.completed < batch.total else (),
        )

    def selection(self, backend: Backend, write: Write) -> Selection:
        return CheckedSelection(backend.database, self._spec) if self.batch.tally else Selection()

    def rows_left(self) -> float:
        if not self._given.target:
            return super().rows_left()
        attempts = self._given.target * (self._tally.judged + 1) / (self._tally.accepted + 1)
        return max(0.0, min(attempts, self._given.attempts_allowed) - self.batch.ended_rows)

    def request_counts(self) -> tuple[int, int, int]:
        if not self.has_enough_rows:
            return super().request_counts()
        # The rows after the last one needed are no part of the result.
        failed = self._tally.verdicts.get("failed", 0) + self._tally.verdicts.get("cancelled", 0)
        return self._tally.judged, self._tally.judged - failed, failed

    def progress(self) -> Progress:
        verdicts = Counter(self._tally.verdicts).most_common()
        return {
            "target": self._given.target,
            "max_attempts": self._given.attempts_allowed or None,
            "attempts": self._tally.judged,
            "accepted": self._tally.accepted if self.batch.tally else None,
            "rejected": {reason: rows for reason, rows in verdicts if reason != ACCEPTED},
        }

    def input_fields(self, row: BatchJob) -> Json | None:
        return row.fields

    @cached_property
    def _spec(self) -> DatasetSpec:
        return DatasetSpec.model_validate(self.batch.dataset)
