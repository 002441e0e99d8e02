"""The workers of several models are pinned to the same CPUs, one at a time: their threads spin if they overlap.

A time slice is a lock on a byte of a file that they all have open, so the kernel ends the slice of a worker that dies.
"""

import fcntl
import time
from collections.abc import Callable

POLL_S = 0.01
# A long slice lets the other models' rows gather into full batches, and keeps weights that do not all fit in memory
# from being read again and again.
LONG_SLICE_S = 4.0
SHORT_SLICE_S = 0.1  # while an interactive job waits

_CPUS, _NEXT, _URGENT = range(3)


class TimeSlices:
    def __init__(self, fd: int) -> None:
        self._fd = fd
        self._began_at: float | None = None

    def may_step(self, is_urgent: Callable[[], bool]) -> bool:
        """Never blocks. After a no, ask again every POLL_S, or `leave`."""
        if self._began_at is not None:
            if not self._is_over(time.monotonic() - self._began_at):
                return True
            self.leave()
        if is_urgent():
            self._lock(_URGENT, fcntl.LOCK_SH)
        # Only the next in line may take the CPUs, so a worker whose slice has just ended cannot take them back.
        if not (self._lock(_NEXT) and self._lock(_CPUS)):
            return False
        fcntl.lockf(self._fd, fcntl.LOCK_UN, 0, _NEXT)  # and all that follows it
        self._began_at = time.monotonic()
        return True

    def leave(self) -> None:
        """Ends this worker's slice, or its wait for one."""
        fcntl.lockf(self._fd, fcntl.LOCK_UN)
        self._began_at = None

    def is_anothers(self) -> bool:
        return self._began_at is None and self._is_held(_CPUS)

    def _is_over(self, held_s: float) -> bool:
        return held_s > SHORT_SLICE_S and self._is_held(_NEXT) and (held_s > LONG_SLICE_S or self._is_held(_URGENT))

    def _is_held(self, byte: int) -> bool:
        if was_free := self._lock(byte):
            fcntl.lockf(self._fd, fcntl.LOCK_UN, 1, byte)
        return not was_free

    def _lock(self, byte: int, kind: int = fcntl.LOCK_EX) -> bool:
        try:
            fcntl.lockf(self._fd, kind | fcntl.LOCK_NB, 1, byte)
        except (BlockingIOError, PermissionError):
            return False
        return True
