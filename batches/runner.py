"""What gives a batch its jobs, and says when it has had enough."""

from typing import NamedTuple, Protocol

from promptmill.core.records import Batch, LineError


class Need(NamedTuple):
    is_met: bool
    has_more: bool = False  # it can get further at once, without any job ending
    is_waiting: bool = False  # for something other than jobs to end, so it is asked again in any case
    error: LineError | None = None  # it can never be met, so the batch is cancelled


class Runner(Protocol):
    """A coordinator holds on to it for as long as the batch is its own."""

    def advance(self, batch: Batch) -> Need:
        """Also called once the batch is ending and its jobs have ended, until it has no more to do."""
        ...

    def close(self) -> None:
        """Frees what it holds."""
