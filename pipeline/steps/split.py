"""`split`: the name of a share, such as train or test, for each row."""

from collections.abc import Collection, Iterator
from typing import Annotated, Any

from pydantic import Field

from promptmill.core.fields import OneOrMore, Seed
from promptmill.core.portable_math import log
from promptmill.core.validation import shown
from promptmill.files.records import InputError
from promptmill.pipeline.labels.gold import spelling_key
from promptmill.pipeline.rows import Row, identity, value_text
from promptmill.pipeline.split_files import MAX_SPLITS
from promptmill.pipeline.steps.base import Context, Name, Operation, Run, Step, Use, once
from promptmill.pipeline.templates.columns import RowError

_FEW_GROUPS = 100  # with no more, a seed that suits them is sought
_SEEDS_TRIED = 100

Weight = Annotated[float, Field(gt=0, le=1e12)]


class Split(Step):
    """Puts a name such as train or test in a new column. It depends on the row's `group` columns alone."""

    into: Name = Field(description="The new column.")
    group: Annotated[list[Name], OneOrMore, Field(min_length=1, description="Rows alike in these stay together.")]
    shares: dict[Name, Weight] = Field(
        {"train": 9, "test": 1}, min_length=2, max_length=MAX_SPLITS, description="Each name with its weight."
    )
    seed: Seed | None = Field(None, description="Default: the recipe's. Another deals anew, and changes no answer.")

    def reads(self) -> Iterator[Use]:
        return (Use("group", name) for name in self.group)

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)

    def rows_made(self) -> int:
        return 1

    def values_of(self, column: str) -> list[Any] | None:
        return list(self.shares) if column == self.into else None

    def operations(self, context: Context) -> list[Operation]:
        seed = context.seed if self.seed is None else self.seed

        def look_ahead() -> Run:
            """It usually ends within the first few groups."""
            lacking, groups = dict.fromkeys(self.shares), set[str]()
            for row in context.early_rows(self.group):
                yield None
                try:
                    if not row.rejection:
                        lacking.pop(self._share_of(seed, group := self._group_of(row)), None)
                        groups.update([group] * (len(groups) <= _FEW_GROUPS))
                except RowError:  # `run` reports it
                    continue
                if not lacking:
                    return
            if groups:
                raise InputError(self._lack(lacking, "no group", self._advice_for(groups)))

        def run(row: Row) -> Run:
            share = row.cells[self.into] = self._share_of(seed, self._group_of(row))
            row.note(f"in {share}")
            yield row

        context.before_models(once(look_ahead))
        return [run]

    def fault_at_end(self, remarks: dict[str, int], written: Collection[str] | None) -> str | None:
        dealt = [name for name in self.shares if f"in {name}" in remarks]
        if lacking := [name for name in self.shares if dealt and name not in dealt]:
            return self._lack(lacking, "no group", self._advice_for(()))
        if lacking := [name for name in self.shares if written and value_text(name) not in written]:
            return self._lack(lacking, "no row that was written", self._advice_for(()))
        return None

    def _group_of(self, row: Row) -> str:
        """Two spellings of one name must not end on both sides."""
        return identity([spelling_key(value_text(row.cell(name))) for name in self.group])

    def _share_of(self, seed: int, group: str) -> str:
        """By rendezvous hashing, so the shares' order has no part, and a new weight moves as few groups as it can."""

        def distance(name: str) -> float:
            return -log((int(identity(seed, group, name)[:13], 16) + 1) / 16**13) / self.shares[name]

        return min(self.shares, key=distance)

    def _lack(self, shares: Collection[str], what: str, advice: str) -> str:
        return f"`split {self.into}` gives {', '.join(map(shown, shares))} {what}. {advice}"

    def _advice_for(self, groups: Collection[str]) -> str:
        if 0 < len(groups) < len(self.shares):
            found = f"It has {len(self.shares)} shares and only {len(groups)} of the groups that they need."
            return f"{found} Give more input, or name a column with more values as its `group`."
        for seed in range(_SEEDS_TRIED if 0 < len(groups) <= _FEW_GROUPS else 0):
            if len({self._share_of(seed, group) for group in groups}) == len(self.shares):
                return f"There are only {len(groups)} groups. Give the step `seed: {seed}`, which fills every share."
        return "Raise that weight in `shares`, give more input, or give the step another `seed`."
