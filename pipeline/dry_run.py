"""A dry run gives only a few rows to each step that asks a model."""

from collections.abc import Callable

from promptmill.pipeline.rows import NOT_TRIED, TRIED, Row
from promptmill.pipeline.steps.base import RowOperation, Run, Wait

DRY_RUN_ROWS = 8
_MOST_WAVES = 4


class Gates:
    """Of the steps between two tables. Where a filter leaves a later one short, an earlier one takes more rows."""

    def __init__(self, rows: int) -> None:
        """With 0 rows it is no dry run."""
        self._rows = rows
        self._passed: list[int] = []

    def limit(self, applies: Callable[[Row], bool]) -> list[RowOperation]:
        own, allowed, is_closed = len(self._passed), self._rows, False
        self._passed.append(0)

        def run(row: Row) -> Run:
            nonlocal allowed, is_closed
            yield Wait.EARLIER_LEFT
            if not applies(row):
                yield row
                return
            if self._passed[own] == allowed and not is_closed:
                yield Wait.EARLIER_ENDED
                is_short = any(passed < self._rows for passed in self._passed[own + 1 :])
                is_closed = not is_short or allowed == _MOST_WAVES * self._rows
                allowed += self._rows * (not is_closed)
            if not is_closed:
                self._passed[own] += 1
                row.note(TRIED)
            yield row.rejected(NOT_TRIED) if is_closed else row

        return [run] if self._rows else []
