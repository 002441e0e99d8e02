"""Where an unfinished recipe goes on. 0.2.0 stored no position, so it is worked out from the rows that have ended."""

from collections import Counter
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

import sqlalchemy as sa

from promptmill.migrations.one_pipeline.journals import Boundary, write_journals
from promptmill.migrations.one_pipeline.storage import ENDED_ROW, Batch, Json, Storage, cells_of
from promptmill.pipeline.flow import ENDED_AHEAD
from promptmill.pipeline.memory import Counts, Journal
from promptmill.pipeline.rows import Row, identity
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.steps.base import Step
from promptmill.pipeline.steps.choosing import Pick
from promptmill.pipeline.steps.generate import Generate
from promptmill.pipeline.steps.sample import Sample
from promptmill.pipeline.steps.shaping import Chunk, Explode
from promptmill.pipeline.templates.columns import ABSENT, find_cell


class _Resumption(NamedTuple):
    position: Json
    boundary: Boundary | None = None


class _NoPlace(Exception):
    """The rows do not say how far it had got."""


def checkpoint_of(storage: Storage, batch: Batch, recipe: Recipe, state: Json) -> tuple[Counter[str], Json] | None:
    """Its verdicts, and what changes in its state. None if the recipe has to start again."""
    if recipe.dry_run or not batch.judged:
        return None
    ended = _EndedRows(storage, batch, recipe)
    try:
        resumption = ended.round_of_target() if recipe.target else ended.place()
    except _NoPlace:
        return None
    verdicts, steps = ended.accounts(state.get("steps", []))
    write_journals(storage, batch, recipe, verdicts.total(), resumption.boundary)
    is_done = verdicts["accepted"] == recipe.target
    return verdicts, {"position": resumption.position, "steps": steps, "is_done": is_done}


class _EndedRows:
    def __init__(self, storage: Storage, batch: Batch, recipe: Recipe) -> None:
        self._storage, self._batch, self._recipe, self._count = storage, batch, recipe, batch.judged
        self._steps = [named.step for named in recipe.named_steps]
        self._splits = [index for index, step in enumerate(self._steps) if _splits(step)]
        self._picks = [(index, step) for index, step in enumerate(self._steps) if isinstance(step, Pick)]

    def round_of_target(self) -> _Resumption:
        """A row that has been split is taken again. Whatever repeats an ended row is then rejected."""
        is_whole = not (self._splits or self._picks)
        if not (is_whole or any(step.generates() for step in self._steps)):
            raise _NoPlace
        first_row = self._number_of(self._last().input_row) + is_whole
        return _Resumption({} if self._picks else {"first_row": first_row})

    def place(self) -> _Resumption:
        last = self._last()
        if self._picks and not _was_ranked(last, self._picks[0][0]):
            self._set_aside_rows_after(-1)
            return _Resumption({}, Boundary(-1, 0))
        if self._picks:
            self._check_groups(last)
            self._set_aside_rows_after(last.input_row)
        siblings = dict.fromkeys(self._splits, 0)
        for row in islice((row for row in self._rows() if row.input_row == last.input_row), 1, None):
            # Of the rows made from one, all but the first are counted from the step that made them.
            later = [split for split in self._splits if split >= row.first_step]
            siblings |= {split: siblings[split] + 1 if split == later[0] else 0 for split in later}
        passed = [split for split in self._splits if siblings[split] or self._was_split(last, split)]
        place = [0, self._number_of(last.input_row), *map(siblings.get, passed)]
        return _Resumption({"place": place}, Boundary(last.input_row, max(passed, default=0)))

    def accounts(self, earlier: list[Json]) -> tuple[Counter[str], list[Json]]:
        """0.2.0 also counted the rows under way, which will be counted again."""
        verdicts, left, rejected = Counter[str](), Counter[int](), [Counter[str]() for _ in self._steps]
        last_input_row = None
        for row in self._rows():
            verdicts[row.reason or "accepted"] += 1
            left.update(range(row.first_step, row.stop_step))
            left[-1] += bool(self._batch.input_file_id) and row.input_row != last_input_row
            last_input_row = row.input_row
            if row.reason:
                rejected[row.stop_step][row.reason] += 1
        if self._picks and self._batch.input_file_id:  # its rows did not end in input order
            distinct = "SELECT COUNT(DISTINCT input_row) FROM recipe_rows WHERE batch_id = :batch AND position < :rows"
            left[-1] = self._storage.run(distinct, rows=self._count).scalar_one()
        counts = ({"rows_in": left[at - 1], "rows_out": left[at], "rejected": own} for at, own in enumerate(rejected))
        return verdicts, [step | own for step, own in zip(earlier, counts, strict=False)]

    def _rows(self) -> Iterator[sa.Row[Any]]:
        return self._storage.rows("recipe_rows", "position", ENDED_ROW, self._count)

    def _last(self) -> sa.Row[Any]:
        query = f"SELECT {ENDED_ROW} FROM recipe_rows WHERE batch_id = :batch AND position = :position"
        return self._storage.run(query, position=self._count - 1).one()

    def _was_split(self, row: sa.Row[Any], index: int) -> bool:
        step = self._steps[index]
        if not isinstance(step, Generate):
            return bool(index < row.stop_step)
        if index == row.stop_step:
            return bool(row.reason != "bad_row")
        return index < row.stop_step and not (step.when and cells_of(row).get(step.into) is None)

    def _check_groups(self, last: sa.Row[Any]) -> None:
        """The other rows are picked among themselves, so no group may lie on both sides."""
        (index, pick), *others = self._picks
        if others:
            raise _NoPlace
        groups, current = Counts(Journal()), None
        for row in self._rows():
            if not _was_ranked(row, index):
                # It ended ahead of its elder siblings, so only their number is known.
                if row.input_row == last.input_row and not self._has_only_like_siblings():
                    raise _NoPlace
                continue
            cells = [find_cell(cells_of(row), name) for name in pick.group]
            if ABSENT in cells or ((group := identity(cells)) != current and groups.earlier(Row({}), group)):
                raise _NoPlace
            current = group

    def _has_only_like_siblings(self) -> bool:
        return len(self._splits) == 1 and isinstance(self._steps[self._splits[0]], Generate)

    def _is_unsplit(self, row: sa.Row[Any]) -> bool:
        return not any(self._was_split(row, split) for split in self._splits)

    def _set_aside_rows_after(self, input_row: int) -> None:
        """Those were rejected before `pick`. Each stays if its place is known, and otherwise runs again."""
        is_placed = self._has_only_like_siblings() and self._takes_every_row()
        kept, at = 0, "batch_id = :batch AND position"
        for row in self._rows():
            if row.input_row <= input_row or is_placed or (self._takes_every_row() and self._is_unsplit(row)):
                if row.position > kept:
                    self._storage.run(f"DELETE FROM recipe_rows WHERE {at} = :new", new=kept)
                    self._storage.run(
                        f"UPDATE recipe_rows SET position = :new WHERE {at} = :old", new=kept, old=row.position
                    )
                kept += 1
        self._count = kept
        families = groupby((row for row in self._rows() if row.input_row > input_row), lambda row: row.input_row)
        places = (
            [0, number, *[sibling] * (not self._is_unsplit(row))]
            for number, family in families
            for sibling, row in enumerate(family)
        )
        self._storage.remember(self._batch.retries, ENDED_AHEAD, places)

    def _takes_every_row(self) -> bool:
        return not (self._recipe.draw or (self._batch.input_summary or {}).get("invalid_rows"))

    def _number_of(self, input_row: int) -> int:
        """Among the rows that enter the recipe, which bad lines and rows that were not drawn do not."""
        earlier = "batch_id = :batch AND position < :rows AND input_row < :last"
        query = f"SELECT COUNT(DISTINCT input_row) FROM recipe_rows WHERE {earlier}"
        return int(self._storage.run(query, rows=self._count, last=input_row).scalar_one())


def _splits(step: Step) -> bool:
    return isinstance(step, Sample | Chunk | Explode) or (isinstance(step, Generate) and step.samples > 1)


def _was_ranked(row: sa.Row[Any], pick: int) -> bool:
    return bool(row.stop_step > pick or row.reason in ("not_picked", "no_worse_row"))
