"""The last word on a row, and what is stored of it."""

import json
from collections import Counter
from contextlib import suppress
from copy import deepcopy

from promptmill.core.records import ACCEPTED, SURPLUS, EndedRow, Json
from promptmill.core.validation import printable
from promptmill.files.jsonl import parse_json
from promptmill.files.records import InputError, column_key
from promptmill.files.values import json_encoder
from promptmill.pipeline.checks import REASON_OF_FLAW
from promptmill.pipeline.lineages import LINEAGE
from promptmill.pipeline.memory import Seen
from promptmill.pipeline.plan import Plan
from promptmill.pipeline.rows import BAD_ROW, Cells, Row, clipped, value_text
from promptmill.pipeline.spec import OUTPUT
from promptmill.pipeline.split_files import MAX_SPLITS, MAX_VALUE_CHARS
from promptmill.pipeline.steps.asking import CONVERSATION, FAILURE
from promptmill.pipeline.target import Target
from promptmill.pipeline.templates.columns import ABSENT, RowError
from promptmill.pipeline.vector_cells import described, packed, vectors_among

_FLAW_COUNTS = ("flawed_rows", "written_flaws", "allowed_flaws")  # of all ended rows, and of those written

_encode = json_encoder()


class Ending:
    def __init__(self, plan: Plan, target: Target, verdicts: dict[str, int], state: Json) -> None:
        """`verdicts` and `state` are from the checkpoint."""
        self._plan, self._target, output = plan, target, plan.recipe.selection
        self._write = output.writer(plan.environment.has_decimal_commas) if output else None
        self._marks = set(map(column_key, output.written_columns)) if output else None
        self._generated, self._split_by = plan.generated_columns, plan.recipe.split_by
        self._seen = Seen(plan.journal(OUTPUT, "rows")) if target.rows and self._generated else None
        self._late_columns = [column for column in plan.recipe.late_columns() if not output]
        self.verdicts, self._found_columns = Counter(verdicts), set(state.get("late_columns", ()))
        self._flawed, self._strict, self._allowed = (Counter[str](state.get(name)) for name in _FLAW_COUNTS)
        # By value: the rows without a flaw, with one, and with an allowed one. An export may leave the last two out.
        self._splits: dict[str, list[int]] = deepcopy(state.get("splits", {}))

    def accounts(self) -> Json:
        counts: Json = dict(zip(_FLAW_COUNTS, map(dict, (self._flawed, self._strict, self._allowed)), strict=True))
        counts |= {"splits": deepcopy(self._splits)} if self._plan.recipe.split_by else {}
        return counts | {"late_columns": [name for name in self._late_columns if name in self._found_columns]}

    def end(self, row: Row) -> EndedRow:
        """A row that has passed every step may still be rejected here."""
        written = None if row.rejection else self._admit(row)
        cells, origin, rejection = row.cells, row.origin, row.rejection
        flaw = min(row.flaws, key=lambda flaw: flaw.is_allowed) if row.flaws else None
        if row.large and (written is None or self._write):
            cells = cells | {name: large.beginning for name, large in row.large.items()}
        unwritten = None
        if written is not None and self._write:
            if self._plan.recipe.dry_run:  # which shows every column
                written = cells | written
            elif others := {name: cell for name, cell in cells.items() if name not in written}:
                unwritten = json.dumps(clipped(_described(others)))
        self.verdicts[rejection.reason if rejection else ACCEPTED] += 1
        if flaw:
            self._flawed.update({one.kind for one in row.flaws})
            (self._allowed if flaw.is_allowed else self._strict)[flaw.kind] += written is not None
        if written is not None and (column := self._split_by):
            self._splits.setdefault(_split_value(row, column), [0, 0, 0])[1 + flaw.is_allowed if flaw else 0] += 1
            if len(self._splits) > MAX_SPLITS:
                raise InputError(f"`{column}` has more than the limit of {MAX_SPLITS} values for `output.split_by`")
        if self._late_columns:
            self._found_columns |= cells.keys() & self._late_columns
        step_of, conversation = self._plan.step_of, row.private.get(CONVERSATION)
        line = cells if written is None else written
        vectors = vectors_among(line)
        detail = (rejection.detail or rejection.note) if rejection else None
        return EndedRow(
            is_rejected=written is None,
            input_row=origin.position if origin else None,
            input_line=origin.line if origin else None,
            rank=row.rank,
            line=_encode(_described(line) if vectors else line),
            unwritten=unwritten,
            conversation=json.dumps(conversation) if conversation and written is not None else None,
            first_step=step_of[row.listed_from - 1 if row.listed_from else 0],
            stop_step=step_of[row.operation] + (written is not None and self._write is not None),
            reason=rejection.reason if rejection else row.private.get(FAILURE),
            detail=detail and printable(detail),
            flaw=flaw.kind if flaw else None,
            is_flaw_allowed=flaw.is_allowed if flaw else False,
            vectors=packed(vectors) if vectors else None,
            lineage=row.private.get(LINEAGE),
        )

    def _admit(self, row: Row) -> Cells | None:
        """The cells to write. With None, the row has its rejection."""
        try:
            if self._split_by:
                _split_value(row, self._split_by)
            written = self._write(row.cells) if self._write else row.cells
            reason = "empty_turn" if written is None else self._objection(row)
        except RowError as error:
            row.rejected(BAD_ROW, str(error))
            return None
        if reason:
            row.rejected(reason)
        return None if reason else written

    def _objection(self, row: Row) -> str | None:
        for flaw in row.flaws:
            is_marked = flaw.column in row.cells and (self._marks is None or column_key(flaw.column) in self._marks)
            if not flaw.is_allowed and (self._target.rows or not is_marked):
                return REASON_OF_FLAW[flaw.kind]
        if not self._target.rows:
            return None
        if FAILURE in row.private:
            return str(row.private[FAILURE])
        if not self._target.has_room_for(row):
            return SURPLUS
        if self._seen:
            value = generated_value(row.cells, self._generated)
            if reason := self._seen.repetition(row, row.content(None) if value is ABSENT else value):
                return reason
        self._target.count(row)
        return None


def _split_value(row: Row, column: str) -> str:
    """Raises RowError."""
    if len(value := value_text(row.cell(column))) > MAX_VALUE_CHARS:
        raise RowError(f"`{column}` has more than the limit of {MAX_VALUE_CHARS} characters for `output.split_by`")
    return value


def _described(cells: Cells) -> Cells:
    return cells | {name: described(vector) for name, vector in vectors_among(cells).items()}


def generated_value(cells: Cells, columns: list[str]) -> object:
    """By which rows repeat each other, for a target. ABSENT if the model filled none of those columns."""
    generated = [substance(cell) for name in columns if (cell := cells.get(name)) is not None]
    return generated[0] if len(generated) == 1 else generated or ABSENT


def substance(cell: object) -> object:
    """JSON text is compared by its value. The ids of tool calls come from the seed."""
    if isinstance(cell, str) and cell.startswith(("{", "[")):
        with suppress(ValueError):
            return parse_json(cell)
    if isinstance(cell, list) and all(isinstance(item, dict) and "function" in item for item in cell):
        return [call["function"] for call in cell]
    return cell
