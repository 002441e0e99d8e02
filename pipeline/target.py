"""How far a recipe with a `target` has got, and with `balance` each value's share of it."""

import math
import sys
from collections.abc import Iterator
from typing import Any

from promptmill.core.validation import shown
from promptmill.files.records import InputError
from promptmill.files.writer import cell_text
from promptmill.pipeline.dataset import attempts_allowed
from promptmill.pipeline.labels.gold import spelling_key
from promptmill.pipeline.plan import Plan
from promptmill.pipeline.rows import Row, identity
from promptmill.pipeline.steps.base import Run, Wait
from promptmill.pipeline.templates.columns import ABSENT, find_cell, is_blank

MAX_BALANCED_VALUES = 1000
NOTHING_DRAWS = (
    "Another round could only repeat the last, since no step draws anything, as at a temperature of 0. "
    "Raise the temperature, or give more input."
)
_FEWEST_ROWS_IN_A_WAVE, _MOST_ROWS_IN_A_WAVE = 8, 1024
_MOST_ROWS_PASSED_OVER = 1000  # in rounds that had no row of an open value
_LISTED_VALUES = 10


class Target:
    def __init__(self, plan: Plan, balance: dict[str, Any] | None) -> None:
        """`balance` is from the checkpoint."""
        recipe, self._seed = plan.recipe, plan.recipe.seed
        self.rows = None if recipe.dry_run or recipe.spot_check else recipe.target
        self.attempts = sys.maxsize if recipe.spot_check else attempts_allowed(self.rows, recipe.max_attempts)
        self.goes_round = bool(self.rows) and any(step.draws(recipe.sampling_defaults) for step in plan.steps)
        self.streams = plan.first_asking in range(plan.segments[-1].start, plan.segments[-1].stop + 1)  # to the end
        self.stop_round = 1  # otherwise rows go round a few times, and then on to the table step
        self._column = None if recipe.dry_run else recipe.balance  # a spot check keeps only its order
        # By each value's key: the value, its share, its rows so far, and the place of the row that filled it.
        self.balance: dict[str, Any] | None = balance
        listed = (step.values_of(recipe.balance_column) for step in plan.steps)
        self._listed = next(filter(None, listed), None)
        self._found: dict[str, str] = {}
        self._wave_rows = min(max(self.rows or 0, _FEWEST_ROWS_IN_A_WAVE), _MOST_ROWS_IN_A_WAVE)
        self._open: set[str] = set()
        self._left_in_wave = self._passed_over = 0

    def start_again(self) -> None:
        """From the first round."""
        self._left_in_wave = self._passed_over = 0

    def value_of(self, row: Row) -> str | None:
        """Letter case and spacing make no difference. None if the row has no such cell yet."""
        if self._column is None or row.rejection or (cell := find_cell(row.cells, self._column)) is ABSENT:
            return None
        key = spelling_key(text := "" if is_blank(cell) else cell_text(cell))
        if self.balance is None and key not in self._found:
            self._found[key] = text.strip()
            if len(self._found) > MAX_BALANCED_VALUES:
                raise InputError(
                    f"`{self._column}` has more than the limit of {MAX_BALANCED_VALUES:,} values to balance"
                )
        return key

    @property
    def is_exhausted(self) -> bool:
        """Whole rounds have had no row for the values that are short."""
        return self._passed_over >= _MOST_ROWS_PASSED_OVER

    def admitted(self, rows: Iterator[Row | None], round_: int) -> Run:
        """Passes over the rows of values that have their share. It looks only between waves, so timing has no part."""
        admitted = passed_over = 0
        for row in rows:
            if row is None or not self.rows or (value := self.value_of(row)) is None:
                admitted += row is not None
                yield row
                continue
            if self._left_in_wave == 0:
                yield Wait.EARLIER_ENDED
                here, self._left_in_wave = [round_, admitted], self._wave_rows
                shares = self._shares().items()
                self._open = {key for key, own in shares if own["share"] and (own["filled_at"] or here) >= here}
            if value in self._open:
                admitted, self._left_in_wave = admitted + 1, self._left_in_wave - 1
                yield row
            else:
                passed_over += 1
        if not admitted:
            self._left_in_wave = 0
        self._passed_over = 0 if admitted else self._passed_over + max(1, passed_over)

    def has_room_for(self, row: Row) -> bool:
        own = self._shares().get(self.value_of(row) or "") if self._column else None
        return self._column is None or bool(own and own["rows"] < own["share"])

    def count(self, row: Row) -> None:
        """It is written."""
        if self._column:
            own = self._shares()[self.value_of(row) or ""]
            own["rows"] += 1
            if own["rows"] == own["share"]:  # behind a table, a value closes only when its rounds are over
                own["filled_at"] = list(row.place[:2]) if self.streams else [self.stop_round, -1]

    def rows_to_begin(self, written: int, ended: int, most: int) -> int:
        """Only as many as it is likely to take. A few spare rows cost less than a wait with the workers idle."""
        if not self.rows:
            return most
        return min(most, math.ceil(1.1 * (self.rows - written) * (ended + 1) / (written + 1)) + 2)

    def shortfalls(self) -> Iterator[str]:
        short = [own for own in (self.balance or {}).values() if own["rows"] < own["share"]]
        listed = [f"{shown(own['value'])} {own['rows']:,} of {own['share']:,}" for own in short[:_LISTED_VALUES]]
        if listed:
            more = ", and more" * (len(short) > _LISTED_VALUES)
            yield f"These values of `{self._column}` fell short: {', '.join(listed)}{more}."

    def _shares(self) -> dict[str, Any]:
        if self.balance is None:
            values = {spelling_key(cell_text(value)): cell_text(value) for value in self._listed or ()} or self._found
            each, spare = divmod(self.rows or 0, len(values) or 1)
            lucky = set(sorted(values, key=lambda key: identity(self._seed, key))[:spare])
            self.balance = {
                key: {"value": value, "share": each + (key in lucky), "rows": 0, "filled_at": None}
                for key, value in values.items()
            }
        return self.balance
