"""A recipe's ended rows, as they are written out."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack
from functools import cached_property, lru_cache
from itertools import compress
from typing import IO, Any, NamedTuple

from promptmill.batches.export import Export, ExportOptions, error_text
from promptmill.batches.kinds.recipe.so_far import rows_so_far
from promptmill.core.outcomes import RequestError
from promptmill.core.records import Batch, EndedRow, Json
from promptmill.core.validation import shown
from promptmill.files.reader import seekable
from promptmill.files.records import INPUT_ROW, InputError, column_key
from promptmill.ledger import files, recipe_rows
from promptmill.ledger.database import Database
from promptmill.pipeline.checks import REASON_OF_FLAW
from promptmill.pipeline.lineages import Packer
from promptmill.pipeline.rows import value_text
from promptmill.pipeline.spec import OUTPUT, stored_recipe
from promptmill.pipeline.split_files import SplitFile, names_of
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.distinct import REPEATS
from promptmill.pipeline.steps.generate import Generate
from promptmill.pipeline.survey import InputSummary
from promptmill.pipeline.templates.columns import Columns
from promptmill.pipeline.translation import free_name
from promptmill.pipeline.vector_cells import to_base64, unpacked


class AccountedRow(NamedTuple):
    cells: Json
    unwritten: Json  # those that `output` left out, cut short
    input_row: int | None
    step: str  # at which it ended
    reason: str | None  # why it is not usable
    detail: str | None


def split_files(batch: Batch, with_flaws: bool = True, with_allowed_flaws: bool = True) -> list[SplitFile]:
    """Those that have rows, the largest first."""
    counts: dict[str, list[int]] = (batch.recipe_state or {}).get("splits", {})
    rows = {value: sum(compress(own, (True, with_flaws, with_allowed_flaws))) for value, own in counts.items()}
    files = (SplitFile(value=value, name=name, rows=rows[value]) for value, name in names_of(counts).items())
    return sorted((file for file in files if file["rows"]), key=lambda file: (-file["rows"], file["name"]))


@lru_cache(maxsize=1)
def _names_of_why(columns: tuple[str, ...]) -> list[str]:
    taken = set(map(column_key, columns))
    return [free_name(name, taken) for name in ("step", "reason", "detail")]


class RecipeExport(Export):
    def __init__(self, database: Database, batch: Batch, options: ExportOptions) -> None:
        super().__init__(database, batch, options)
        self._recipe, state = stored_recipe(batch.recipe), batch.recipe_state or {}
        self._ended, self._is_shuffled = batch.tally.judged if batch.tally else 0, self._recipe.is_shuffled
        self._late_columns: list[str] = state.get("late_columns", [])
        self._step_names = [*(named.name for named in self._recipe.named_steps), OUTPUT]
        self._leading, self._names_input_rows = self._recipe.leading_step, False
        self._stored_columns = [*state.get("columns", ()), *self._late_columns]
        is_whole = batch.checkpoint.get("is_done") or not batch.ended_rows
        self.reads_jobs = bool(
            batch.dataset is not None and self._leading and self._leading.keep_failed and not is_whole
        )
        asking = (named.step for named in self._recipe.named_steps if isinstance(named.step, Asking))
        self._flat_errors = [step.column("error") for step in asking if "error" in step.details and options.flat]
        if options.input_rows in self._stored_columns:
            raise RequestError(f"The dataset has a column {shown(options.input_rows)} already.", param="input_rows")
        if options.schema_columns and not self._leading:
            raise InputError("`schema_columns` does not apply to a recipe, whose `set` step makes columns of fields")
        values = state.get("splits", {})
        if options.split is not None and options.split not in values:
            known = ", ".join(map(shown, values)) or "none yet"
            message = f"No row has the value {shown(options.split)}. The values are {known}."
            raise RequestError(message, param="split", code="invalid_value")

    @cached_property
    def columns(self) -> list[str]:
        return [*self._stored_columns, *filter(None, [self.options.input_rows])]

    def splits(self) -> list[SplitFile]:
        return split_files(self.batch, not self.drops_flaw(False), not self.drops_flaw(True))

    def lineages(self) -> dict[str, str]:
        is_split, packers = self._recipe.split_by, defaultdict[str, Packer](Packer)
        for row in self._rows(unread=("conversation", "unwritten", "vectors", *["line"] * (not is_split))):
            if not ((row.reason if self.options.chat else row.is_rejected) or self._drops(row)):
                if row.lineage is None:
                    return {}
                packers[self._split_of(row) if is_split else ""].add(row.lineage)
        return {value: packer.finish() for value, packer in packers.items()}

    def typed_input(self, stack: ExitStack) -> IO[bytes] | None:
        with self.database.read() as connection:
            file = files.find(connection, self.batch.input_file_id)
        has_its_rows = (self.batch.recipe_state or {}).get("keeps_input_columns")
        if not (file and has_its_rows and InputSummary.of(self.batch).format == "parquet"):
            return None
        self._names_input_rows = True
        return seekable(stack.enter_context(files.spooled(self.database, file.id)), stack)

    def dataset_rows(self) -> Iterator[Json]:
        return self._with_fields(self._line(row) for row in self._rows() if not (row.is_rejected or self._drops(row)))

    def dataset_lines(self) -> Iterator[Json | str]:
        has_vectors = self._recipe.embeds  # a stored line only describes them
        if has_vectors or self._late_columns or self.reads_jobs or self.options != ExportOptions():
            return self.dataset_rows()
        return recipe_rows.written_lines(self.database, self.batch.id, self._ended, were_shuffled=self._is_shuffled)

    def rejected_rows(self) -> Iterator[Json]:
        """Also those that hold an error in place of an answer."""
        return self._with_fields(
            self._explained(row) for row in self._rows(only_amiss=True) if row.reason or self._drops(row)
        )

    def accounted_rows(self) -> Iterator[AccountedRow]:
        """Both the usable rows and the others, as they ended. Input order would take memory for each."""
        for row in self._rows(were_shuffled=False, unread=("conversation",)):
            reason = row.reason or (REASON_OF_FLAW[row.flaw or ""] if self._drops(row) else None)
            cells, unwritten = json.loads(row.line), json.loads(row.unwritten or "{}")
            yield AccountedRow(cells, unwritten, row.input_row, self._step_of(row), reason, row.detail)

    def conversations(self) -> Iterator[Json]:
        if fault := self._recipe.chat_fault(self.columns):
            raise InputError(f"the {fault}")
        if not self._leading or (self._recipe.output and self._recipe.output.messages):
            names = [name for name in ("messages", "tools") if name in self.columns]
            return ({name: line.get(name) for name in names} for line in map(self._line, self._usable()))
        reasoning = self._leading.column("reasoning")
        return self._asked_and_answered(reasoning if reasoning in self.columns else None)

    def _asked_and_answered(self, reasoning_column: str | None) -> Iterator[Json]:
        needs_line = reasoning_column or self.options.split is not None
        unread = ("unwritten",) if needs_line else ("unwritten", "line")  # a line may hold log-probabilities
        for row in self._usable(unread=unread):
            reasoning = {"reasoning": json.loads(row.line).get(reasoning_column)} if reasoning_column else {}
            yield json.loads(row.conversation or "{}") | reasoning

    def _usable(self, **options: Any) -> Iterator[EndedRow]:
        return (row for row in self._rows(**options) if not (row.reason or self._drops(row)))

    def _rows(self, **options: Any) -> Iterator[EndedRow]:
        if self.reads_jobs:
            return rows_so_far(self.database, self.batch, self._recipe)
        options.setdefault("were_shuffled", self._is_shuffled)
        rows = recipe_rows.in_order(self.database, self.batch.id, self._ended, **options)
        return rows if self.options.split is None else (r for r in rows if self._split_of(r) == self.options.split)

    def _split_of(self, row: EndedRow) -> str:
        return value_text(Columns(json.loads(row.line)).get(self._recipe.split_by or ""))

    def _step_of(self, row: EndedRow) -> str:
        return self._step_names[row.stop_step] if row.is_rejected else OUTPUT

    def _drops(self, row: EndedRow) -> bool:
        return row.flaw is not None and self.drops_flaw(row.is_flaw_allowed)

    def _line(self, row: EndedRow) -> Json:
        line: Json = json.loads(row.line)
        for name, vector in unpacked(row.vectors).items() if row.vectors else ():
            line[name] = to_base64(vector) if self.options.base64_vectors else vector
        for name in self._late_columns:
            line.setdefault(name, None)
        for name in self._flat_errors:
            line |= {name: error_text(line[name])} if name in line else {}
        if self._names_input_rows:
            line[INPUT_ROW] = row.input_line
        if self.options.input_rows:
            line[self.options.input_rows] = row.input_row
        return line

    def _explained(self, row: EndedRow) -> Json:
        line, reason = self._line(row), row.reason or REASON_OF_FLAW[row.flaw or ""]
        if self._recipe.reason_column:
            repeats = (
                {free_name("repeats", set(map(column_key, line))): row.detail}
                if reason in REPEATS and row.detail
                else {}
            )
            return line | {self._recipe.reason_column: reason} | repeats
        return dict(zip(_names_of_why(tuple(line)), (self._step_of(row), reason, row.detail), strict=True)) | line

    def _with_fields(self, lines: Iterator[Json]) -> Iterator[Json]:
        step = self._leading
        schema = step.as_dataset(self._recipe.sampling_defaults).answer_schema if isinstance(step, Generate) else None
        return self._with_schema_columns(lines, step.into if step else "", schema)
