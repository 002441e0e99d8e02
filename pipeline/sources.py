"""Where the rows of each segment come from, round after round."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from promptmill.pipeline.plan import Plan
from promptmill.pipeline.rows import Row
from promptmill.pipeline.shuffling import Shuffler
from promptmill.pipeline.steps.base import Run, TableOperation
from promptmill.pipeline.tables import Codec, Table
from promptmill.pipeline.target import Target

_MOST_ROUNDS_AT_ONCE = 4096
_SMALL_INPUT_CHARS = 2**18


@dataclass
class Position:
    """How far the rows have got that have ended. After a kill, the flow goes on from here."""

    segment: int = 0
    first_round: int = 0  # with `stop_round`, those that go through the tables together
    stop_round: int = 1
    first_row: int = 0  # input rows before this one are left out of a shuffled `first_round`
    place: Sequence[int] | None = None  # of the last row that ended in the segment


def table_name(segment: int, round_: int) -> str:
    return f"table {segment} of round {round_}"


class Sources:
    def __init__(self, plan: Plan, target: Target, store: Callable[[str, str], object]) -> None:
        self._plan, self._target = plan, target
        self.codec = Codec(plan.environment.blocks, store)
        self._small_input: list[Row] | None = None
        starts = [segment.start for segment in plan.segments]
        self._shuffled_segment = (
            sum(start <= plan.first_asking for start in starts) - 1 if plan.recipe.is_shuffled else None
        )

    def of(self, position: Position) -> Iterator[tuple[int, int, Run]]:
        """For each round: its number, the number of its first row, and its rows. Use one up before the next."""
        segment, target = position.segment, self._target
        target.stop_round = position.stop_round
        if segment != self._shuffled_segment:
            start = position.place[1] if position.place and segment == 0 else 0
            for round_ in range(position.first_round, position.stop_round):
                yield round_, start, self._entering(segment, round_, start)
            return
        # The shuffler's operations remember earlier rounds, so it always starts from the first.
        shuffler = Shuffler(self._plan, target.value_of)
        target.start_again()
        for round_ in count() if target.goes_round and target.streams else range(position.stop_round):
            if target.is_exhausted:
                return
            start = position.first_row if round_ == position.first_round else 0
            rows = target.admitted(shuffler.shuffled(self._entering(segment, 0, start, round_)), round_)
            yield round_, 0, rows if round_ >= position.first_round else (None for _ in rows)

    def after(self, position: Position, written: int) -> Position | None:
        """Once a segment has run dry. None if that is the end."""
        target, rounds = self._target, position.stop_round
        if position.segment + 1 < len(self._plan.segments):
            return Position(position.segment + 1, position.first_round, rounds)
        if (check := self._plan.recipe.spot_check) and self._shuffled_segment is not None and rounds < check.rounds:
            return Position(self._shuffled_segment, rounds, check.rounds)
        if not target.goes_round or target.streams or target.is_exhausted:
            return None
        needed = math.ceil(((target.rows or 0) - written) * rounds / written) if written else rounds
        return Position(self._shuffled_segment or 0, rounds, rounds + min(needed, _MOST_ROUNDS_AT_ONCE))

    def _input_rows(self, start: int) -> Iterator[Row]:
        """A small input is read once, however many rounds a target takes."""
        if self._small_input is None:
            read, chars = list[Row](), 0
            for row in self._plan.environment.input_rows(start):
                if (chars := chars + row.chars + 1) <= _SMALL_INPUT_CHARS:
                    read.append(Row(dict(row.cells), row.origin))
                yield row
            self._small_input = read if chars <= _SMALL_INPUT_CHARS and not start else None
        else:
            yield from (Row(dict(row.cells), row.origin) for row in self._small_input[start:])

    def _entering(self, segment: int, stored_round: int, start: int, round_: int | None = None) -> Run:
        plan, first = self._plan, self._plan.segments[segment].start
        if segment == 0:
            for row in self._input_rows(start):
                row.round = row.sample = round_ or 0
                yield row
            return
        operation = plan.operations[first - 1]
        assert isinstance(operation, TableOperation)
        table = Table(lambda: plan.environment.blocks(table_name(segment, stored_round)), self.codec)
        run, reply = operation.run(table), None
        while True:
            try:
                item = run.send(reply)
            except StopIteration:
                return
            if isinstance(item, Row):
                item.listed_from = item.listed_from if item.operation == first - 1 else first
                item.notes = [(first - 1, note) for _, note in item.notes]
                item.counted_from, item.operation = first, first - bool(item.rejection)
                item.round = stored_round if round_ is None else round_
            reply = yield item
