"""A batch that runs a recipe: its own, or the one that its `dataset` or `compare` stands for."""

from collections import Counter, deque
from collections.abc import Iterator

from promptmill.batches.export import ExportOptions
from promptmill.batches.kinds.base import BatchKind, DatasetProgress, ResultLines, input_on_disk, line_error
from promptmill.batches.kinds.recipe.admission import admitted_columns
from promptmill.batches.kinds.recipe.export import RecipeExport, split_files
from promptmill.batches.kinds.recipe.other_files import read_upload
from promptmill.batches.kinds.recipe.running import RecipeRunner
from promptmill.batches.manifest import Manifest, manifest_of
from promptmill.batches.request import BatchRequest
from promptmill.batches.writing import Write
from promptmill.core.outcomes import RequestError
from promptmill.core.records import ACCEPTED, SURPLUS, Batch, BatchJob, Json, Tally
from promptmill.ledger import rows
from promptmill.ledger.database import Database
from promptmill.pipeline.checks import REASON_OF_FLAW
from promptmill.pipeline.comparison import Comparison
from promptmill.pipeline.dataset import DatasetSpec, InputSpec
from promptmill.pipeline.forecast import forecast_of
from promptmill.pipeline.funnel import RecipeProgress
from promptmill.pipeline.labels.report import LabelReport
from promptmill.pipeline.spec import Recipe, parse_recipe
from promptmill.pipeline.survey import InputSummary, check_input
from promptmill.pipeline.translation import check_dataset, recipe_of
from promptmill.queueing.backend import Backend


class RecipeKind(BatchKind):
    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._recipe, self._state, self._tally = batch.recipe or {}, batch.recipe_state or {}, batch.tally or Tally()
        self._target = None if any(map(self._recipe.get, ("dry_run", "spot_check"))) else self._recipe.get("target")
        self.has_enough_rows = self._tally.accepted == self._target
        self.owes_every_row = batch.dataset is not None and not self._target
        # For its plain fields only. Validating it again would compile its template and schema.
        self._dataset = None if batch.dataset is None else DatasetSpec.model_construct(**batch.dataset)

    @staticmethod
    def new_columns(request: BatchRequest, backend: Backend) -> Json:
        return admitted_columns(request, backend)

    def check_input(self, backend: Backend) -> Json:
        dataset = self._state.get("dataset", self.batch.dataset)
        try:
            recipe = parse_recipe(self._recipe)
            for _, use in recipe.other_files():
                deque(read_upload(backend.database, use), 0)
            with input_on_disk(backend.database, self.batch) as (path, filename):
                if path and dataset is not None:
                    report = check_dataset(DatasetSpec.model_validate(dataset), path, filename)
                elif path and "compare" in self._state:
                    comparison = Comparison.model_validate(self._state["compare"])
                    report = comparison.check_input(path, filename, recipe.input or InputSpec())
                else:
                    report = check_input(recipe, path, filename)
        except RequestError as error:
            return {"errors": [line_error(error.code, error.message, param=error.param)]}
        if report.errors:
            return {"errors": [line_error(bad.code, bad.message, bad.line, bad.param) for bad in report.errors]}
        summary = report.summary
        rows_taken = max(1, min(summary.rows, recipe.draw or summary.rows))
        if (made := rows_taken * recipe.rows_made()) > backend.settings.max_rows and not self.owes_every_row:
            return {"file_rows": made}  # which is refused
        first_rows = rows_taken * (sample.rows_made() if (sample := recipe.steps[0].sample) else 1)
        found = {"file_rows": summary.requests if self.owes_every_row else 0, "input_summary": report.state}
        return found | self._recipe_columns(dataset, summary, recipe, {"input_rows": first_rows})

    def with_dataset(self, dataset: Json) -> Json:
        """The columns of the batch with another `dataset` that asks the same of the model."""
        recipe = parse_recipe(self._recipe)
        return {"dataset": dataset} | self._recipe_columns(dataset, InputSummary.of(self.batch), recipe, {})

    def _recipe_columns(self, dataset: Json | None, summary: InputSummary, recipe: Recipe, state: Json) -> Json:
        if dataset is not None:
            recipe = recipe_of(DatasetSpec.model_validate(dataset | {"model": self.batch.model}), summary)
            recipe = recipe.model_copy(update={"dry_run": True}) if self._recipe.get("dry_run") else recipe
        state = self._state | state | {"columns": recipe.columns_written(summary.columns)}
        state["keeps_input_columns"] = recipe.keeps_input_columns
        return {"recipe": recipe.as_given(), "recipe_state": state}

    def runner(self, backend: Backend, write: Write) -> RecipeRunner:
        return RecipeRunner(backend, self.batch, write)

    def export(self, database: Database, options: ExportOptions) -> RecipeExport:
        return RecipeExport(database, self.batch, options)

    def result_lines(self, database: Database) -> tuple[ResultLines, ResultLines]:
        export, has_others = self.export(database, ExportOptions()), self._rejected() or self._state.get("errors")
        has_answers = self.batch.completed or not self.owes_every_row
        return export.dataset_lines() if has_answers else (), export.rejected_rows() if has_others else ()

    def manifest(self, database: Database, options: ExportOptions) -> Manifest:
        """Its rows are the dataset's, and its tokens and timings those of its jobs."""
        batch, state, progress = self.batch, self._state, self._progress()
        settings = self._recipe if batch.dataset is None else batch.dataset
        manifest = manifest_of(database, batch, self._jobs(database), settings)
        counts, flawed, rejected = manifest["counts"], Counter[str](state.get("flawed_rows")), Counter(self._rejected())
        counts |= {"rows": self._tally.judged, "completed": max(0, self._tally.judged - progress["failed"])}
        counts |= {"failed": progress["failed"], **{kind: flawed[kind] for kind in REASON_OF_FLAW}}
        export = self.export(database, options)
        if export.reads_jobs:
            counts |= {"rows": batch.ended_rows, "completed": batch.completed, "failed": batch.failed + batch.cancelled}
        for name, is_allowed in (("written_flaws", False), ("allowed_flaws", True)):
            for kind, number in state.get(name, {}).items() if export.drops_flaw(is_allowed) else ():
                rejected[REASON_OF_FLAW[kind]] += number
        if self._dataset is None or self._dataset.selects or +rejected:
            in_place = counts["failed"] * (self._dataset is not None and not self._dataset.selects)
            counts["accepted"] = counts["rows"] - rejected.total() - in_place
        if self._target:
            counts |= {"target": self._target, "shortfall": self._target - counts["accepted"]}
            manifest["shortfall_causes"] = state.get("shortfall_causes", [])
        manifest["kernel"] = (
            manifest["kernel"] or ", ".join(sorted({p["kernel"] for p in state["models"]} - {None})) or None
        )
        if batch.dataset is None or batch.file_rows is not None:  # or else they are its file's bad lines
            manifest["notices"] += [error["message"] for error in batch.errors or ()]
        manifest["rejected"], manifest["errors"] = dict((+rejected).most_common()), state.get("errors", [])
        manifest["input"] |= {"other_files": state["other_files"]} if "other_files" in state else {}
        manifest["steps"], manifest["models"] = progress["steps"], progress["models"]
        manifest["labels_by_step"] = state.get("reports", {})
        manifest["labels"] = _most_telling(manifest["labels_by_step"])
        if state.get("trials"):
            manifest["tests_by_step"] = state["trials"]
        if "splits" in state:
            manifest["splits"] = export.splits()
        if balance := state.get("balance"):
            manifest["balance"] = [{name: own[name] for name in ("value", "share", "rows")} for own in balance.values()]
        if self._recipe.get("dry_run") and batch.status == "completed":
            generating_s = manifest["timings"]["generating_s"]
            manifest["forecast"] = forecast_of(progress["steps"], self._recipe.get("target"), generating_s)
        return manifest

    def rows_left(self) -> float | None:
        batch, progress = self.batch, self._progress()
        if self.owes_every_row:
            return super().rows_left()
        done, wanted = progress["input_rows_done"], progress["input_rows"]
        if self._target:
            done, wanted = self._tally.accepted, self._target
        elif not any(step["rows_out"] for step in progress["steps"]) or (done >= wanted and not self._tally.accepted):
            return None  # rows that were only rejected, or taken into a table, say nothing of the work ahead
        return max(batch.total - batch.ended_rows, batch.ended_rows * (wanted - done) / done) if done else None

    def request_counts(self) -> tuple[int, int, int]:
        """The jobs that were begun for rows beyond a target are no part of the result."""
        if self._dataset and self._target and (self.has_enough_rows or self.batch.status == "completed"):
            failed = self._tally.verdicts.get("failed", 0) + self._tally.verdicts.get("cancelled", 0)
            return self._tally.judged, self._tally.judged - failed, failed
        if self._dataset is None and self.batch.status == "completed":
            return self.batch.completed + self.batch.failed, self.batch.completed, self.batch.failed
        return super().request_counts()

    def dataset_progress(self) -> DatasetProgress | None:
        if (spec := self._dataset) is None:
            return None
        return {
            "target": spec.target,
            "max_attempts": spec.attempts_allowed or None,
            "attempts": self._tally.judged if spec.selects else 0,
            "accepted": self._tally.accepted if spec.selects else None,
            "rejected": self._rejected(),
        }

    def recipe_progress(self) -> RecipeProgress | None:
        return self._progress() if self._dataset is None else None

    def input_fields(self, job: BatchJob) -> Json | None:
        return job.fields

    def _progress(self) -> RecipeProgress:
        steps, input_rows = self._state.get("steps", []), self._state.get("input_rows", 0)
        is_sampled = "sample" in self._recipe["steps"][0]
        first = steps[0] if steps else None
        done = first["rows_out" if is_sampled else "rows_in"] if first else 0
        if first and "learn" in self._recipe["steps"][0].get("decide", ()):  # it takes in every row before it works
            done = first["rows_out"] + sum(first["rejected"].values())
        return {
            "steps": steps,
            "rows": self._tally.accepted,
            "rejected": self._tally.judged - self._tally.accepted,
            "failed": sum(error["rows"] for error in self._state.get("errors", ())),
            "target": self._target,
            "input_rows": input_rows,
            "input_rows_done": done,
            "models": self._state["models"],
            "is_comparison": "compare" in self._state,
            "tests_by_step": self._state.get("trials", {}),
            "splits": split_files(self.batch),
        }

    def _rejected(self) -> dict[str, int]:
        return {reason: rows for reason, rows in Counter(self._tally.verdicts).most_common() if reason != ACCEPTED}

    def _jobs(self, database: Database) -> Iterator[BatchJob]:
        """In the order in which they ended."""
        after_seq = 0
        while True:
            with database.read() as connection:
                page = rows.in_finish_order(connection, self.batch.id, after_seq, rows.PAGE_ROWS)
            if not page:
                return
            yield from (job for job in page if job.verdict != SURPLUS)
            after_seq = page[-1].finish_seq


def _most_telling(reports: dict[str, LabelReport]) -> LabelReport | None:
    """The last that has known answers, or else the last."""
    last_first = list(reports.values())[::-1]
    return next((report for report in last_first if report["gold"]), last_first[0] if last_first else None)
