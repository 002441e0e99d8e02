import fcntl
import time
from typing import IO, Any

LOCK_POLL_S = 0.002


def lock_file(file: IO[Any], timeout_s: float) -> bool:
    """Whether the lock was got in time. It lasts until the file is closed, also in the processes that inherit it."""
    deadline = time.monotonic() + timeout_s
    while time.monotonic() < deadline:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            time.sleep(LOCK_POLL_S)
    return False
