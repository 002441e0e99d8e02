"""A batch that runs a recipe. Its jobs are the cells that the cache lacks, and its dataset is kept apart from them."""

from collections import Counter
from collections.abc import Generator, Iterable, Iterator
from contextlib import nullcontext

from promptmill.batches.export import Export
from promptmill.batches.kinds.base import BatchKind, line_error
from promptmill.batches.kinds.recipe.running import RecipeSelection, unpinned
from promptmill.batches.manifest import Manifest
from promptmill.batches.request import BatchRequest
from promptmill.batches.selection import Selection
from promptmill.batches.writing import Write
from promptmill.core.limits import check_limits, over_limit
from promptmill.core.outcomes import RequestError
from promptmill.core.records import Batch, BatchJob, Json, NewJob, Tally
from promptmill.core.validation import shown
from promptmill.files.records import InputError
from promptmill.ledger import recipe_rows, rows
from promptmill.ledger.database import Database
from promptmill.pipeline.comparison import Comparison
from promptmill.pipeline.forecast import forecast_of
from promptmill.pipeline.funnel import RecipeProgress
from promptmill.pipeline.planning import InputSummary
from promptmill.pipeline.source import check_input
from promptmill.pipeline.spec import Recipe, parse_recipe
from promptmill.pipeline.steps.generate import Generate
from promptmill.queueing.backend import Backend
from promptmill.wire.batch_lines import CHAT


class RecipeKind(BatchKind):
    field = "recipe"
    adds_rows_as_needed = True

    def __init__(self, batch: Batch) -> None:
        super().__init__(batch)
        self._recipe, self._state, self._tally = batch.recipe or {}, batch.recipe_state or {}, batch.tally or Tally()
        self._target = None if self._recipe.get("dry_run") else self._recipe.get("target")
        self.has_enough_rows = self._tally.accepted == self._target

    @staticmethod
    def new_columns(request: BatchRequest, backend: Backend) -> Json:
        assert request.recipe is not None
        recipe, settings = request.recipe, backend.settings
        if name := min(request.model_fields_set & {"model", "seed", "defaults", "dataset"}, default=None):
            holder = "compare" if request.compare else "recipe"
            raise RequestError(f"`{name}` does not go with `{holder}`, which holds its own settings.", param=name)
        if not request.input_file_id:
            check_input(recipe, None, "")
        default = recipe.model or settings.model
        models = served_models(recipe, backend)
        compared = {"compare": request.compare.as_given()} if request.compare else {}
        return {
            "endpoint": request.endpoint or CHAT,
            "model": default if default in models or not models else models[0],
            "seed": recipe.seed,
            "recipe": {"model": default} | recipe.as_given(),
            "recipe_state": {"models": list(map(unpinned, models)), **compared},
            "tally": Tally(),
        }

    def check_input(self, backend: Backend) -> Json:
        recipe = parse_recipe(self._recipe)
        source = self._input_on_disk(backend.database) if self.batch.input_file_id else nullcontext((None, ""))
        comparison = Comparison.model_validate(self._state["compare"]) if "compare" in self._state else None
        try:
            with source as (path, filename):
                report = check_input(recipe, path, filename, comparison)
        except RequestError as error:
            return {"errors": [line_error(error.code, error.message, param=error.param)]}
        if report.errors:
            return {"errors": [line_error(error.code, error.message, error.line) for error in report.errors]}
        rows_taken = max(1, min(report.summary.rows, recipe.draw or report.summary.rows))
        if (made := rows_taken * recipe.rows_made()) > backend.settings.max_rows:
            return {"file_rows": made}  # which is refused
        first_rows = rows_taken * (sample.rows_made() if (sample := recipe.steps[0].sample) else 1)
        return {"file_rows": 0, "dataset_state": report.state, "recipe_state": self._state | {"input_rows": first_rows}}

    def new_rows(self, backend: Backend) -> Generator[NewJob]:
        yield from ()  # its selection adds them

    def selection(self, backend: Backend, write: Write) -> Selection:
        return RecipeSelection(backend, self.batch, write)

    def export(self, database: Database) -> "_Export":
        return _Export(database, self.batch)

    def result_lines(self, database: Database) -> tuple[Iterable[Json], Iterable[Json]]:
        export = self.export(database)
        return export.dataset_rows(flat=False), export.rejected_rows(flat=False)

    def manifest(self, database: Database) -> Manifest:
        """Its rows are the dataset's, and its tokens and timings those of the cells that were generated."""
        manifest, progress, errors = super().manifest(database), self.recipe_progress(), self._state.get("errors", [])
        remarks = sum((Counter(step["remarks"]) for step in progress["steps"]), Counter[str]())
        failed = progress["failed"]
        manifest["counts"] |= {name: remarks[name] for name in ("cut_off", "closed_early", "truncated")}
        manifest["counts"] |= {"rows": self._tally.judged, "accepted": self._tally.accepted, "failed": failed}
        manifest["counts"]["completed"] = max(0, self._tally.judged - failed)
        if self._target:
            manifest["counts"] |= {"target": self._target, "shortfall": self._target - self._tally.accepted}
        manifest["kernel"] = ", ".join(sorted({pin["kernel"] for pin in progress["models"]} - {None})) or None
        manifest["notices"] = manifest["notices"] + [error["message"] for error in self.batch.errors or ()]
        manifest["rejected"], manifest["errors"] = self._state.get("rejected", {}), errors
        manifest["steps"], manifest["models"] = progress["steps"], progress["models"]
        if self._recipe.get("dry_run") and self.batch.status == "completed":
            generating_s = manifest["timings"]["generating_s"]
            manifest["forecast"] = forecast_of(progress["steps"], self._recipe.get("target"), generating_s)
        return manifest

    def rows_left(self) -> float:
        progress, batch = self.recipe_progress(), self.batch
        done, wanted = progress["input_rows_done"], progress["input_rows"]
        if self._target:
            done, wanted = self._tally.accepted, self._target
        return max(batch.total - batch.ended_rows, batch.ended_rows * (wanted - done) / done if done else 0)

    def request_counts(self) -> tuple[int, int, int]:
        if self.batch.status != "completed":
            return super().request_counts()
        # The cells that were cancelled were begun for rows beyond the target.
        return self.batch.completed + self.batch.failed, self.batch.completed, self.batch.failed

    def recipe_progress(self) -> RecipeProgress:
        return {
            "steps": self._state.get("steps", []),
            "rows": self._tally.accepted,
            "rejected": self._tally.judged - self._tally.accepted,
            "failed": sum(error["rows"] for error in self._state.get("errors", ())),
            "target": self._target,
            "input_rows": self._state.get("input_rows", 0),
            "input_rows_done": self._state.get("input_rows_done", 0),
            "models": self._state["models"],
            "is_comparison": "compare" in self._state,
        }

    def input_fields(self, row: BatchJob) -> Json | None:
        return row.fields


def served_models(recipe: Recipe, backend: Backend) -> list[str]:
    """Those that it needs. Raises RequestError, with the place in the recipe, if this service cannot run it."""
    settings, default = backend.settings, recipe.model or backend.settings.model
    if (most_rows := max(recipe.max_attempts or 0, recipe.target or 0, recipe.rows_made())) > settings.max_rows:
        message = over_limit(f"The recipe asks for {most_rows:,} rows", settings.max_rows, "max_rows")
        raise RequestError(message, param="recipe", code="limit_exceeded")
    for _, path, step in recipe.named_steps:
        own_model = getattr(step, "model", None)
        try:
            if isinstance(step, Generate):
                check_limits(spec := step.as_dataset(recipe.sampling_defaults), settings)
                backend.check_thinking(own_model or default, spec, "thinking")
            if own_model:
                backend.known_model(own_model)
        except RequestError as error:
            raise RequestError(error.message, param=f"{path}.{error.param}", code=error.code) from None
    try:
        return [backend.known_model(name) for name in recipe.models(default)]
    except RequestError as error:
        raise RequestError(error.message, param="recipe.model", code=error.code) from None


class _Export(Export):
    def __init__(self, database: Database, batch: Batch) -> None:
        summary = InputSummary.of(batch)
        super().__init__(database, batch, summary, batch.recipe or {})
        self._recipe = parse_recipe(batch.recipe)
        self.columns = self._recipe.columns_written(summary.columns)
        self._numbering: str | None = None

    def number_input_rows(self, column: str) -> None:
        if column in self.columns:
            raise RequestError(f"The dataset has a column {shown(column)} already.", param="input_rows")
        self._numbering = column
        self.columns.append(column)

    def rows(self, *, logprobs: bool = True) -> Iterator[BatchJob]:
        """The jobs, in the order in which they ended."""
        after_seq = 0
        while True:
            with self.database.read() as connection:
                page = rows.in_finish_order(connection, self.batch.id, after_seq, rows.PAGE_ROWS)
            if not page:
                return
            yield from page
            after_seq = page[-1].finish_seq

    def place(self, row: BatchJob) -> str:
        return str((row.fields or {})["step"])

    def dataset_rows(self, *, flat: bool, schema_columns: bool = False) -> Iterator[Json]:
        if schema_columns:
            raise InputError("`schema_columns` does not apply to a recipe, whose `set` step makes columns of fields")
        return self._stored(rejected=False)

    def rejected_rows(self, *, flat: bool) -> Iterator[Json]:
        return self._stored(rejected=True)

    def conversations(self) -> Iterator[Json]:
        if "messages" not in self.columns:
            raise InputError("the recipe has no `output.messages` to make conversations of")
        output = self._recipe.output
        names = ["messages", *["tools"] * bool(output and output.has_tools)]
        return ({name: row.get(name) for name in names} for row in self._stored(rejected=False))

    def _stored(self, *, rejected: bool) -> Iterator[Json]:
        stop = self.batch.tally.judged if self.batch.tally else 0
        for input_row, line in recipe_rows.in_order(self.database, self.batch.id, stop, rejected=rejected):
            yield line | {self._numbering: input_row} if self._numbering else line
