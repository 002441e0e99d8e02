"""PROMPTMILL_MAX_HOSTED_REQUESTS. The count is the length of a file that a service's hosted workers all have open,
so it holds across models and restarts."""

import fcntl
import os
import tempfile

from promptmill.worker.engine.hosted.faults import Barred


class Allowance:
    def __init__(self, most_requests: int, fd: int | None) -> None:
        """Without a file, the count is this worker's own."""
        if fd is None:
            with tempfile.TemporaryFile() as file:
                fd = os.dup(file.fileno())
        self._most_requests, self._fd = most_requests, fd

    def spend_one(self) -> None:
        fcntl.lockf(self._fd, fcntl.LOCK_EX)
        try:
            if (spent := os.fstat(self._fd).st_size) >= self._most_requests:
                message = f"PROMPTMILL_MAX_HOSTED_REQUESTS allows {self._most_requests:,}, and that many were sent."
                raise Barred(message, code="max_hosted_requests")
            os.ftruncate(self._fd, spent + 1)
        finally:
            fcntl.lockf(self._fd, fcntl.LOCK_UN)
