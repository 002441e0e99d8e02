"""`keep` and `pick`: steps that leave rows out."""

import json
from collections.abc import Iterator
from contextlib import closing
from typing import Annotated, Any

from pydantic import Field

from promptmill.core.fields import OneOrMore
from promptmill.files.records import column_key
from promptmill.pipeline.memory import scratch_table
from promptmill.pipeline.rows import MISSING_VALUE, Flaw, Row, group_key
from promptmill.pipeline.steps.base import (
    Context,
    Name,
    Operation,
    Run,
    Step,
    TableOperation,
    Use,
    uses,
)
from promptmill.pipeline.steps.generate import Generate
from promptmill.pipeline.tables import Table
from promptmill.pipeline.templates.formulas import Predicate
from promptmill.pipeline.templates.values import number_in

_GROUPS = "CREATE TABLE groups (key TEXT PRIMARY KEY, extremes TEXT) WITHOUT ROWID"


class Keep(Step):
    """Written as a bare expression."""

    expression: str

    def reads(self) -> Iterator[Use]:
        return uses("", Predicate(self.expression).template)

    def operations(self, context: Context) -> list[Operation]:
        condition = Predicate(self.expression, decimal_comma=context.has_decimal_commas)

        def run(row: Row) -> Run:
            is_kept = condition(row.cells)
            yield row if is_kept else row.rejected(MISSING_VALUE if is_kept is None else "not_kept")

        return [run]


class Pick(Step):
    """Keeps the best row of each group; of equals, the first. Later steps wait until it has seen every row."""

    group: Annotated[list[Name], OneOrMore, Field(min_length=1, description="The columns that a group shares.")]
    by: Name = Field(description="The column of numbers to rank by.")
    worst: dict[Name, Name] = Field(
        {}, description="`{answer: rejected}` copies the lowest row's `answer`, and rejects a group with no lower row."
    )

    def reads(self) -> Iterator[Use]:
        yield from (Use("group", name) for name in self.group)
        yield Use("by", self.by)
        yield from (Use(f"worst.{name}", name) for name in self.worst)

    def writes(self) -> Iterator[Use]:
        return (Use(f"worst.{name}", into) for name, into in self.worst.items())

    def operations(self, context: Context) -> list[Operation]:
        unrelated = self._marks_of_other_answers(context.earlier_steps)

        def score_of(row: Row) -> float | None:
            return number_in(self.by, row.cell(self.by), decimal_comma=context.has_decimal_commas)

        def admit(row: Row) -> Run:
            for name in (*self.group, *self.worst):
                row.cell(name)
            yield row.rejected(MISSING_VALUE) if score_of(row) is None else row

        def pick(table: Table) -> Run:
            with closing(scratch_table(_GROUPS)) as groups:

                def extremes(key: str) -> Any:
                    found = groups.execute("SELECT extremes FROM groups WHERE key = ?", (key,)).fetchone()
                    return json.loads(found[0]) if found else []

                # Scores are compared here and not in SQL, which would round a large integer.
                for index, row in enumerate(table):
                    own: list[Any] = [score_of(row), index, *self._copied(row, unrelated)]
                    best, lowest = extremes(key := self._group_of(row)) or (own, own)
                    pair = [own if own[0] > best[0] else best, own if own[0] <= lowest[0] else lowest]
                    groups.execute("REPLACE INTO groups VALUES (?, ?)", (key, json.dumps(pair)))
                    yield None
                for index, row in enumerate(table):
                    (score, best_index, *_), (lowest_score, _, cells, flaws) = extremes(self._group_of(row))
                    if index != best_index:
                        row.rejected("not_picked")
                    elif self.worst:
                        row.cells |= cells
                        row.flaws += tuple(Flaw(*flaw) for flaw in flaws)
                        if lowest_score == score:  # such a pair would teach a preference that nobody has
                            row.rejected("no_worse_row")
                    yield row

        return [admit, TableOperation(pick)]

    def _group_of(self, row: Row) -> str:
        return group_key([row.cell(name) for name in self.group])

    def _marks_of_other_answers(self, earlier_steps: list[Step]) -> set[str]:
        """Of the answers that no copy holds, not even by way of a step such as `set`."""
        sources, marks = set(map(column_key, self.worst)), set[str]()
        for step in reversed(earlier_steps):
            is_source = any(column_key(str(use.column)) in sources for use in step.writes())
            if isinstance(step, Generate) and not is_source:
                marks.add(step.column("flaw"))
            elif is_source and not step.has_cells:
                if None in (read := [use.column for use in step.reads()]):
                    break
                sources.update(column_key(str(name)) for name in read)
        return marks

    def _copied(self, row: Row, unrelated: set[str]) -> tuple[dict[str, object], list[Flaw]]:
        """The flaw of a copy is marked only if its mark is copied too."""
        copies = {column_key(name): into for name, into in self.worst.items()}
        own = (flaw for flaw in row.flaws if flaw.column not in unrelated)
        flaws = [flaw._replace(column=copies.get(column_key(flaw.column), "")) for flaw in own]
        return {into: row.cell(name) for name, into in self.worst.items()}, flaws
