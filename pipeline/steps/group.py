"""`group`: one row for the rows that share some cells."""

import json
from collections.abc import Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from promptmill.core.fields import OneOrMore
from promptmill.files.records import column_key
from promptmill.pipeline.checks import REASON_OF_FLAW
from promptmill.pipeline.memory import scratch_table
from promptmill.pipeline.rows import Flaw, Origin, Row, group_key
from promptmill.pipeline.steps.base import Context, Name, Operation, Run, Step, TableOperation, Use
from promptmill.pipeline.tables import Table

COUNT = "count"
_MEMBERS = "CREATE TABLE members (position INTEGER PRIMARY KEY, key TEXT, rank INTEGER, member TEXT)"
_BY_GROUP = "SELECT MIN(position) OVER (PARTITION BY key) AS first, member FROM members ORDER BY first, rank, position"


class Group(Step):
    """Makes one row of each group, with its `count`. Later steps wait until it has seen every row."""

    keeps_cells = False

    columns: Annotated[list[Name], OneOrMore] = Field([], description="Those that a group shares. Default: one group.")
    collect: dict[Name, Name] = Field(
        {}, description="`{answer: answers}` gathers each group's `answer` cells into a list, in input order."
    )

    @model_validator(mode="after")
    def _names_each_column_once(self) -> Self:
        if len(set(map(column_key, self.columns))) < len(self.columns):
            raise ValueError("names a column twice")
        return self

    def reads(self) -> Iterator[Use]:
        yield from (Use("columns", name) for name in self.columns)
        yield from (Use(f"collect.{name}", name) for name in self.collect)

    def columns_kept(self) -> list[str]:
        return self.columns

    def writes(self) -> Iterator[Use]:
        yield Use("columns", COUNT)
        yield from (Use(f"collect.{name}", into) for name, into in self.collect.items())

    def operations(self, context: Context) -> list[Operation]:
        lists = {column_key(name): into for name, into in self.collect.items()}
        marks = {column_key(name): name for name in self.columns} | lists
        read = [*self.columns, *self.collect]

        def admit(row: Row) -> Run:
            """A flawed row joins only if its mark does. Otherwise it would cost its whole group."""
            cells = {name: row.cell(name) for name in read}
            unmarked = (flaw for flaw in row.flaws if not (flaw.is_allowed or column_key(flaw.column) in marks))
            if flaw := next(unmarked, None):
                row.rejected(REASON_OF_FLAW[flaw.kind])
            else:
                row.flaws = tuple(flaw._replace(column=marks.get(column_key(flaw.column), "")) for flaw in row.flaws)
                row.cells, row.private = cells, {}
                row.large = row.large and {name: large for name, large in row.large.items() if name in cells}
            yield row

        def group(table: Table) -> Run:
            with closing(scratch_table(_MEMBERS)) as scratch:
                for row in table:
                    key = group_key([row.cells[name] for name in self.columns])
                    member = json.dumps([row.cells, row.flaws, row.origin, row.rank, row.round])
                    scratch.execute("INSERT INTO members VALUES (NULL, ?, ?, ?)", (key, row.rank, member))
                    yield None
                for _, members in groupby(scratch.execute(_BY_GROUP), itemgetter(0)):
                    yield self._joined(text for _, text in members)

        return [admit, TableOperation(group)]

    def _joined(self, members: Iterator[str]) -> Row:
        """It stands where its first member stood."""
        row, flaws, lists = Row({}), dict[Flaw, None](), {name: list[Any]() for name in self.collect}
        for count, member in enumerate(members, 1):
            cells, own_flaws, origin, rank, round_ = json.loads(member)
            if count == 1:
                row = Row({name: cells[name] for name in self.columns}, origin and Origin(*origin), round_, round_)
                row.rank = rank
            for name, items in lists.items():
                items.append(cells[name])
            flaws |= dict.fromkeys(Flaw(*flaw) for flaw in own_flaws)
            row.cells[COUNT], row.chars = count, row.chars + len(member)
        row.cells |= {self.collect[name]: items for name, items in lists.items()}
        row.flaws = tuple(flaws)
        return row
