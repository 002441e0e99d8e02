"""Moves rows through a recipe's steps. It does no I/O of its own: it asks for cells, and is given their answers.

The rows under way stand in one line, in the order of the output. Each goes through the steps as fast as its own cells
come, but waits for those ahead of it wherever order matters, and at the end. So what comes out depends on the answers
alone, and never on when they came. Only the front of the line moves, which keeps memory flat.
"""

import time
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from promptmill.files.records import column_key
from promptmill.pipeline.cells import Answer, Cell
from promptmill.pipeline.dataset import attempts_allowed
from promptmill.pipeline.funnel import Funnel
from promptmill.pipeline.planning import rows_for
from promptmill.pipeline.rows import BAD_ROW, Rejection, Row
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.steps.base import Hold, Stage, Surroundings
from promptmill.pipeline.steps.generate import Generate
from promptmill.pipeline.steps.sample import Sample
from promptmill.pipeline.steps.shaping import Chunk
from promptmill.pipeline.templates.columns import RowError

WINDOW_ROWS = 4096
_CHARS_PER_PLACE = 8192  # a longer row takes several places in the window
_MOVE_S = 0.2  # then what has been asked for is sent, so that the workers need not wait for a full window


class Moved(NamedTuple):
    cells: list[Cell]  # newly asked for
    ended: list[Row]
    has_more: bool  # rows could move without another answer


def goes_round(recipe: Recipe) -> bool:
    """Without a step that draws anything, another round would only repeat the rows."""
    steps = [named.step for named in recipe.named_steps]
    draws = any(isinstance(step, Generate) or (isinstance(step, Sample) and not step.grid) for step in steps)
    return bool(recipe.target and draws and not recipe.dry_run)


class Flow:
    def __init__(self, recipe: Recipe, around: Surroundings, source: Iterator[Row], has_input: bool) -> None:
        self._recipe, self._target = recipe, None if recipe.dry_run else recipe.target
        named_stages = list(_stages(recipe, around))
        self.step_of_stage = [name for name, _ in named_stages]
        self._stages = [stage for _, stage in named_stages]
        names = [named.name for named in recipe.named_steps]
        self._step_numbers = [*map(names.index, self.step_of_stage), len(names)]  # by stage, and for the end
        self.funnel = Funnel(self.step_of_stage, has_input)
        self._line: deque[Row | Iterator[Row]] = deque([source])
        self._waiting: dict[str, list[Row]] = {}
        self._written = self._ended = self._rounds = 0
        self.rows_handled = 0  # that have left the line, if only for a stage that keeps them

    @property
    def is_done(self) -> bool:
        # Unless the user has set the limit, every input row has its chance.
        is_limited = self._target and (self._recipe.max_attempts or self._rounds)
        gave_up = bool(is_limited) and self._ended >= attempts_allowed(self._target, self._recipe.max_attempts)
        return not self._line or self._written == self._target or gave_up

    def first_rows_done(self) -> int:
        """Of the input's rows, or of those that a leading `sample` makes."""
        stage = 0 if self._recipe.needs_input else 1
        under_way = sum(isinstance(row, Row) and row.first_stage <= stage and not row.ends_round for row in self._line)
        return max(0, self.funnel.arrivals[stage] - under_way)

    def steps_passed(self, row: Row) -> range:
        """The numbers, from 0, of the steps among whose `rows_out` an ended row counts."""
        return range(self._step_numbers[max(0, row.first_stage - 1)], self._step_numbers[row.stage])

    def answer(self, key: str, answer: Answer) -> None:
        for row in self._waiting.pop(key, ()):
            row.answer, row.is_waiting = answer, False
            self.funnel.answered(row, answer)

    def move(self) -> Moved:
        line, cells, ended, ahead = self._line, list[Cell](), list[Row](), list[Row]()
        slowest = past_end = len(self._stages) + 1  # the earliest stage that a row ahead has yet to pass
        room, deadline, has_more = self._window(), time.monotonic() + _MOVE_S, False
        while line and room > 0 and not (has_more or self.is_done):
            row = line.popleft()
            if not isinstance(row, Row):
                self._draw_from(row)
                has_more = time.monotonic() > deadline
                continue
            if not (row.is_waiting or row.rejection or self._go_on(row, slowest, cells)):
                continue
            stage = len(self._stages) if row.rejection else row.stage
            if stage == len(self._stages) and slowest == past_end:
                self._end(row, ended)
                room = self._window()
            else:
                ahead.append(row)
                slowest, room = min(slowest, stage), room - (not row.ends_round) - row.chars // _CHARS_PER_PLACE
        line.extendleft(reversed(ahead))
        return Moved(cells, ended, has_more)

    def _window(self) -> int:
        """Near a target, only as many rows are begun as it is likely to take."""
        if not self._target:
            return WINDOW_ROWS
        return rows_for((self._target - self._written) * (self.rows_handled + 1) / (self._written + 1), WINDOW_ROWS)

    def _draw_from(self, rows: Iterator[Row]) -> None:
        if (row := next(rows, None)) is not None:
            self._line.extendleft((rows, row))
            self.funnel.arrivals[row.stage] += not (row.ends_round or row.rejection)

    def _go_on(self, row: Row, slowest: int, cells: list[Cell]) -> bool:
        """Takes the row as far as it can go. False if it has left the line, or other rows have taken its place."""
        while row.stage < len(self._stages):
            stage, has_turn = self._stages[row.stage], slowest > row.stage
            try:
                result = _past_round(row, stage, has_turn) if row.ends_round else stage.take(row, has_turn)
            except RowError as error:
                result = Rejection(BAD_ROW, str(error))
            if result is Hold.WAITING:
                return True
            row.answer = None
            if isinstance(result, Cell):
                if result.key not in self._waiting:
                    cells.append(result)
                self._waiting.setdefault(result.key, []).append(row)
                row.is_waiting = True
                return True
            if isinstance(result, Rejection):
                row.rejection = result
                return True
            if result is Hold.TAKEN:
                self.rows_handled += 1
                return False
            if result is not None:
                self._line.appendleft(result)
                return False
            row.stage, row.attempt = row.stage + 1, 0
            self.funnel.arrivals[row.stage] += not row.ends_round
        return True

    def _end(self, row: Row, ended: list[Row]) -> None:
        if row.ends_round:
            self._rounds += 1
            return
        self._written += not row.rejection
        self._ended += 1
        self.rows_handled += 1
        self.funnel.ended(row)
        ended.append(row)


def _past_round(mark: Row, stage: Stage, has_turn: bool) -> Hold | Iterator[Row] | None:
    if stage.release is None:
        return None
    if not has_turn:
        return Hold.WAITING
    mark.stage += 1
    return chain(stage.release(), [mark])


def _stages(recipe: Recipe, around: Surroundings) -> Iterator[tuple[str, Stage]]:
    for index, (name, _, step) in enumerate(recipe.named_steps, 1):
        yield from ((name, stage) for stage in step.stages(around))
        if isinstance(step, Chunk) and recipe.output:
            read_later = {use.column for later in recipe.named_steps[index:] for use in later.step.reads()}
            if None not in read_later and column_key(step.column) not in {column_key(c or "") for c in read_later}:
                yield name, _dropping(step.column)


def _dropping(column: str) -> Stage:
    """Or every rejected piece of a document would be stored with the whole of it."""

    def take(row: Row, _: bool) -> None:
        row.cells = {name: value for name, value in row.cells.items() if column_key(name) != column_key(column)}

    return Stage(take)
