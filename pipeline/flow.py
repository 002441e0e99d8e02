"""Moves rows through a recipe's operations. It does no I/O of its own: it asks for cells, and is given their answers.

The rows under way stand in one line. Each goes on as fast as its own cells come, but waits for those ahead of it
wherever order matters, and at the end. So what comes out depends on the answers alone, and never on when they came.
Only the front of the line moves, which keeps memory flat.
"""

import json
import time
from collections import defaultdict, deque
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from promptmill.core.records import ACCEPTED, EndedRow, Json
from promptmill.pipeline.cells import Answer, Call, Cell
from promptmill.pipeline.ending import Ending
from promptmill.pipeline.funnel import Funnel
from promptmill.pipeline.memory import Journal
from promptmill.pipeline.plan import Environment, Plan
from promptmill.pipeline.rows import BAD_ROW, EMPTY, NOT_TRIED, Child, Row, Spent
from promptmill.pipeline.shuffling import check_rows_made
from promptmill.pipeline.sources import Position, Sources, table_name
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.steps.base import RowOperation, Run, Wait
from promptmill.pipeline.target import NOTHING_DRAWS, Target
from promptmill.pipeline.templates.columns import RowError

WINDOW_ROWS = 4096
CHECKPOINT_ROWS = 2000  # the most in one, since other writers wait while it is stored
ENDED_AHEAD = "places that ended ahead"  # blocks of those in the first segment that lie beyond the checkpoint
_CHECKPOINT_CHARS = 2**20
_CHARS_PER_PLACE = 8192  # a longer row takes several places in the window
_MOVE_S = 0.2  # then what has been asked for is sent, so that the workers need not wait for a full window
_AT_THE_END = 10**9
_NONE_AHEAD = _AT_THE_END + 1


@dataclass(slots=True)
class _Task:
    """A row in the line, or the source of further rows."""

    row: Row
    run: Run | None = None
    is_source: bool = False
    progress: int = 0  # twice its operation, and one more once it has begun
    wait: Wait | None = None
    reply: Any = None  # for the run
    unanswered: int = 0
    children: int = 0


class Ask(NamedTuple):
    cell: Cell
    row: Row
    task: _Task
    position: int | None  # among the cells that were asked for together


@dataclass
class Checkpoint:
    """To be stored in one transaction, before the flow moves again."""

    rows: list[EndedRow] = field(default_factory=list)
    slots: list[tuple[int, int]] = field(default_factory=list)  # of each of those
    blocks: list[tuple[str, str]] = field(default_factory=list)  # each with its name
    verdicts: dict[str, int] = field(default_factory=dict)
    state: Json = field(default_factory=dict)


class Moved(NamedTuple):
    asks: list[Ask]
    checkpoint: Checkpoint
    has_more: bool  # rows could move without another answer


class Flow:
    def __init__(self, recipe: Recipe, environment: Environment, verdicts: dict[str, int], state: Json) -> None:
        """`verdicts` and `state` are those of the last checkpoint, or empty."""
        self.plan = plan = Plan(recipe, environment)
        self._operations = cast(list[RowOperation], plan.operations)  # a row stops ahead of any other
        self._target = Target(plan, json.loads(json.dumps(state.get("balance"))))
        self._funnel, self._ending = Funnel(plan, state), Ending(plan, self._target, verdicts, state)
        self._next, self._chars = Checkpoint(), 0
        self._table_lines: defaultdict[str, list[str]] = defaultdict(list)
        self._sources = Sources(plan, self._target, lambda *block: self._next.blocks.append(block))
        self._line: deque[_Task] = deque()
        self._asks: list[Ask] = []
        self._rows_in_segment, self._has_paused_rows = 0, False
        self.is_done = bool(state.get("is_done"))
        self._begin(Position(**state.get("position", {})))

    def answer(self, ask: Ask, answer: Answer) -> None:
        task = ask.task
        if not isinstance(ask.cell, Call):
            _count(task.row, answer)
        task.unanswered -= 1
        if ask.position is None:
            task.reply = answer
        else:
            task.reply[ask.position] = answer

    def move(self) -> Moved:
        """Raises InputError if the recipe cannot go on."""
        line, ahead, slowest = self._line, list[_Task](), _NONE_AHEAD
        room, deadline, has_more = self._window(), time.monotonic() + _MOVE_S, False
        while room > 0 and not (has_more or self.is_done) and (line or self._add_source()):
            task = line.popleft()
            if not self._advance(task, slowest):
                has_more = time.monotonic() > deadline
            elif task.progress == _AT_THE_END and not ahead:
                self._end(task.row)
                room, has_more = self._window(), self._is_checkpoint_full()
            else:
                ahead.append(task)
                slowest = min(slowest, task.progress)
                room -= 1 + task.row.chars // _CHARS_PER_PLACE
                if task.is_source:
                    break
        line.extendleft(reversed(ahead))
        has_more, self._has_paused_rows = has_more or self._has_paused_rows, False
        has_run_dry = not (line or has_more or self.is_done)
        asks, self._asks = self._asks, []
        return Moved(asks, self._checkpoint(has_run_dry), (has_more or has_run_dry) and not self.is_done)

    def _begin(self, position: Position) -> None:
        self._position, self._rounds, self._rows_in_segment = position, self._sources.of(position), 0
        self._stop = self.plan.segments[position.segment].stop
        self._is_last = self._stop == len(self._operations)
        self._resume_after = tuple(position.place) if position.place else None
        ahead = Journal(self.plan.environment.blocks(ENDED_AHEAD) if position.segment == 0 else None)
        self._ended_ahead = set(map(tuple, ahead.earlier()))

    def _add_source(self) -> bool:
        for round_, first_number, rows in self._rounds:
            row = Row({}, round=round_, place=(round_,), operation=self.plan.segments[self._position.segment].start - 1)
            self._line.append(_Task(row, rows, is_source=True, progress=-1, children=first_number))
            return True
        return False

    def _window(self) -> int:
        if not (self._target.rows and self._is_last):
            return WINDOW_ROWS
        verdicts = self._ending.verdicts
        return self._target.rows_to_begin(verdicts[ACCEPTED], verdicts.total(), WINDOW_ROWS)

    def _advance(self, task: _Task, slowest: int) -> bool:
        """Takes the row as far as it can go. False if it has left the line, or has put itself back."""
        if task.unanswered or (task.wait is not None and not _is_over(task, slowest)):
            return True
        row, run, reply, task.reply = task.row, task.run, task.reply, None
        while True:
            if run is None:
                if row.rejection or (operation := row.operation) == self._stop:
                    task.progress = _AT_THE_END
                    return True
                run = task.run = self._operations[operation](row)
                task.progress = 2 * operation
            try:
                item = run.send(reply)
            except StopIteration:
                if task.children or task.is_source:
                    return False
                item = row.rejected(EMPTY)
            except RowError as error:
                if task.is_source or task.children:
                    raise
                item = row.rejected(BAD_ROW, str(error))
            reply = None
            if item is row:
                run = task.run = None
                row.operation += not row.rejection
                task.children = 0
            elif isinstance(item, Wait):
                if item is Wait.OTHERS_MOVED:
                    self._has_paused_rows = True
                    return True
                task.wait = item
                if not _is_over(task, slowest):
                    return True
            elif type(item) is Child and item.is_only:
                run = task.run = None
                if self._has_ended(self.plan.child(row, 0, item)):
                    return False
            elif isinstance(item, (Cell, list)):
                self._ask(task, item)
                if task.unanswered:
                    return True
                reply, task.reply = task.reply, None
            else:
                self._line.appendleft(task)
                if item is not None:
                    self._adopt(task, item)
                return False

    def _ask(self, task: _Task, cells: Cell | list[Cell]) -> None:
        task.progress |= 1
        if isinstance(cells, Cell):
            task.unanswered = 1
            self._asks.append(Ask(cells, task.row, task, None))
        else:
            task.unanswered, task.reply = len(cells), [None] * len(cells)
            self._asks += [Ask(cell, task.row, task, position) for position, cell in enumerate(cells)]

    def _adopt(self, task: _Task, item: Row | Child) -> None:
        parent, index = task.row, task.children
        task.children += 1
        if isinstance(item, Child):
            item = self.plan.child(parent, index, item)
        else:
            item.place = (*parent.place, index)
            if parent.notes:
                item.notes, parent.notes = parent.notes + item.notes, []
        if not self._has_ended(item):
            self._line.appendleft(_Task(item, None, False, 2 * item.operation))

    def _has_ended(self, row: Row) -> bool:
        """Before the checkpoint."""
        if (last := self._resume_after) and (row.place < last[: len(row.place)] or row.place[: len(last)] == last):
            return True
        return row.place in self._ended_ahead

    def _end(self, row: Row) -> None:
        target, verdicts, is_last = self._target, self._ending.verdicts, self._is_last
        if target.rows and is_last and row.round and verdicts.total() >= target.attempts:
            self.is_done = True  # unless the user has set the limit, every input row has had its chance
            return
        self._rows_in_segment += 1
        check_rows_made(self._rows_in_segment, self.plan.environment.max_rows)
        self._position.place = row.place
        if not (row.rejection or is_last):
            text = self._sources.codec.encode(row)
            self._table_lines[table_name(self._position.segment + 1, row.round)].append(text)
            self._chars += len(text) + _CHECKPOINT_CHARS // (4 * CHECKPOINT_ROWS)
        elif not (row.rejection and row.rejection.reason == NOT_TRIED):
            self._next.rows.append(ended := self._ending.end(row))
            self._next.slots.append(row.slot)
            self._chars += len(ended.line) + len(ended.unwritten or "") + len(ended.conversation or "")
            self._chars += len(ended.vectors or b"")
        self._funnel.count(row)
        if target.rows and is_last:
            is_limited = bool(self.plan.recipe.max_attempts or row.round)
            self.is_done = verdicts[ACCEPTED] == target.rows or (is_limited and verdicts.total() >= target.attempts)

    def _is_checkpoint_full(self) -> bool:
        return len(self._next.rows) >= CHECKPOINT_ROWS or self._chars >= _CHECKPOINT_CHARS

    def _checkpoint(self, has_run_dry: bool) -> Checkpoint:
        checkpoint, self._next, self._chars = self._next, Checkpoint(), 0
        checkpoint.blocks += [(name, "\n".join(lines)) for name, lines in self._table_lines.items()]
        self._table_lines.clear()
        if has_run_dry or self._position.place:
            ended = None if has_run_dry else tuple(self._position.place or ())
            taken = ((name, journal.take(ended)) for name, journal in self.plan.journals.items())
            checkpoint.blocks += [(name, json.dumps(values)) for name, values in taken if values]
        verdicts = self._ending.verdicts
        if has_run_dry:
            position = self._sources.after(self._position, verdicts[ACCEPTED])
            goes_round = position and position.segment <= self._position.segment
            self.is_done = position is None or bool(goes_round and verdicts.total() >= self._target.attempts)
            if position and not self.is_done:
                self._begin(position)
        checkpoint.verdicts = dict(verdicts)
        checkpoint.state = self._funnel.accounts() | self._ending.accounts()
        checkpoint.state |= {"position": json.loads(json.dumps(vars(self._position))), "is_done": self.is_done}
        checkpoint.state["shortfall_causes"] = self._shortfall_causes()
        checkpoint.state["balance"] = json.loads(json.dumps(self._target.balance))
        return checkpoint

    def _shortfall_causes(self) -> list[str]:
        target = self._target
        if not (self.is_done and target.rows) or self._ending.verdicts[ACCEPTED] == target.rows:
            return []
        return [*target.shortfalls(), *[NOTHING_DRAWS] * (not target.goes_round)]


def _count(row: Row, answer: Answer) -> None:
    """Only as numbers, since a table operation may ask for millions of cells before it yields a row."""
    operation, spent = row.notes[-1] if row.notes else (None, None)
    if operation != row.operation or not isinstance(spent, Spent):
        row.note(spent := Spent())
    spent.reused += answer.is_reused
    spent.generated += not answer.is_reused
    if answer.outcome:
        spent.prompt_tokens += answer.outcome.usage.prompt_tokens
        spent.completion_tokens += answer.outcome.usage.completion_tokens


def _is_over(task: _Task, slowest: int) -> bool:
    """Whether its wait is, given the least progress of the rows ahead."""
    begun = task.progress | 1
    if slowest != _NONE_AHEAD and (
        task.wait is Wait.EARLIER_ENDED or slowest < begun + (task.wait is Wait.EARLIER_LEFT)
    ):
        return False
    task.wait, task.progress = None, begun
    return True
