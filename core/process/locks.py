import fcntl
import time
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

LOCK_POLL_S = 0.002
OUTLAST_A_LOOK_S = 0.05  # `is_locked` holds the lock for a moment


def lock_file(file: IO[Any], timeout_s: float) -> bool:
    """Whether the lock was got in time. It lasts until the file is closed, also in the processes that inherit it."""
    deadline = time.monotonic() + timeout_s
    while True:
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(LOCK_POLL_S)


def mark_in_use(file: IO[Any]) -> None:
    """Any number of processes can. `is_locked` is true until all have closed the file."""
    with suppress(OSError):  # a file system without locks
        fcntl.flock(file, fcntl.LOCK_SH)


def is_locked(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return not lock_file(file, OUTLAST_A_LOOK_S)
    return False
