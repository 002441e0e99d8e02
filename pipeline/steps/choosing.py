"""`keep`, `distinct` and `pick`: steps that leave rows out."""

import json
import pickle
from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from promptmill.pipeline.repeats import Repeats
from promptmill.pipeline.rows import Rejection, Row, identity, scratch_table
from promptmill.pipeline.steps.base import (
    Hold,
    Name,
    OneOrMore,
    Result,
    Stage,
    Step,
    Surroundings,
    Use,
    cell_of,
    uses,
)
from promptmill.pipeline.templates.formulas import Predicate, number_in

_CANDIDATES = """
CREATE TABLE candidates (place INTEGER PRIMARY KEY, family TEXT, score REAL, copied TEXT, row BLOB);
CREATE INDEX ranking ON candidates (family, score DESC, place)
"""
_ROWS_WITH_BEST = """
SELECT row, family, score, place = (
    SELECT place FROM candidates WHERE family = this.family ORDER BY score DESC, place LIMIT 1
) FROM candidates AS this ORDER BY place
"""
_WORST = "SELECT score, copied FROM candidates WHERE family = ? ORDER BY score, place DESC LIMIT 1"


class Keep(Step):
    """Written as a bare expression."""

    expression: str

    def reads(self) -> Iterator[Use]:
        return uses("", Predicate(self.expression).template)

    def stages(self, around: Surroundings) -> list[Stage]:
        condition = Predicate(self.expression)
        return [Stage(lambda row, _: None if condition(row.cells) else Rejection("not_kept"))]


class Distinct(Step):
    """Keeps the first of the rows that are alike, apart from letter case, spacing and punctuation."""

    column: Name
    near: float | None = Field(None, ge=0.3, le=1, description="Also drop rows at least this similar, such as 0.8.")

    def reads(self) -> Iterator[Use]:
        yield Use("column", self.column)

    def stages(self, around: Surroundings) -> list[Stage]:
        repeats = Repeats(self.near)

        def take(row: Row, has_turn: bool) -> Result:
            if not has_turn:
                return Hold.WAITING
            reason = repeats.reason(cell_of(row, self.column))
            return Rejection(reason) if reason else None

        return [Stage(take)]


class Pick(Step):
    """Keeps the best row of each group; of equals, the first. Later steps wait until it has seen every row."""

    group: Annotated[list[Name], OneOrMore, Field(min_length=1, description="The columns that a group shares.")]
    by: Name = Field(description="The column of numbers to rank by.")
    worst: dict[Name, Name] = Field({}, description="Columns of the lowest row, each with the new name for its copy.")

    def reads(self) -> Iterator[Use]:
        yield from (Use("group", name) for name in self.group)
        yield Use("by", self.by)
        yield from (Use(f"worst.{name}", name) for name in self.worst)

    def writes(self) -> Iterator[Use]:
        return (Use(f"worst.{name}", into) for name, into in self.worst.items())

    def stages(self, around: Surroundings) -> list[Stage]:
        scratch = scratch_table(_CANDIDATES)

        def take(row: Row, has_turn: bool) -> Result:
            if not has_turn:
                return Hold.WAITING
            family = identity([cell_of(row, name) for name in self.group])
            copied = json.dumps({into: cell_of(row, name) for name, into in self.worst.items()})
            candidate = (family, number_in(self.by, cell_of(row, self.by)), copied, pickle.dumps(row))
            scratch.execute("INSERT INTO candidates VALUES (NULL, ?, ?, ?, ?)", candidate)
            return Hold.TAKEN

        def release() -> Iterator[Row]:
            for pickled, family, score, is_best in scratch.execute(_ROWS_WITH_BEST):
                row: Row = pickle.loads(pickled)
                if not is_best:
                    row.rejection = Rejection("not_picked")
                elif self.worst:
                    lowest, copied = scratch.execute(_WORST, (family,)).fetchone()
                    row.cells |= json.loads(copied)
                    if lowest == score:  # such a pair would teach a preference that nobody has
                        row.rejection = Rejection("no_worse_row")
                row.stage += not row.rejection
                yield row
            scratch.execute("DELETE FROM candidates")

        return [Stage(take, release)]
