"""Passes messages from each member of a pipeline to the next, and from the last to the head, over gloo.

A member with nothing to say sends an empty message, so silence means trouble. Whoever notices it closes every
connection, and the others then learn of it at once.
"""

import queue
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

import torch
from torch.distributed import ProcessGroupGloo, Store

from promptmill.worker.pipeline.errors import PipelineBroken

SILENCE_S = 5.0
_BEAT_S = 0.5
_SIZE, _BODY, _NEVER_SENT = range(3)  # gloo's tags


class Ring:
    def __init__(self, store: Store, own_ip: str, rank: int, names: list[str]) -> None:
        """Every member calls this at about the same time. Raises RuntimeError if they cannot all connect."""
        gloo: Any = ProcessGroupGloo  # its stubs lack the options, and by default it listens on the host name's address
        options = gloo._Options()
        options._devices = [gloo.create_device(hostname=own_ip)]
        options._timeout = timedelta(seconds=SILENCE_S)
        self._group = gloo(store, rank, len(names), options)
        self._names = names
        self._previous, self._next = (rank - 1) % len(names), (rank + 1) % len(names)
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._failure: str | None = None
        # With threads of their own, messages travel while the layers run.
        self._threads = [self._repeat(self._receive_one, self._previous), self._repeat(self._send_one, self._next)]

    def send(self, message: bytes) -> None:
        self._outbox.put(message)

    def receive(self, timeout_s: float) -> bytes | None:
        """None if nothing came in time."""
        message = None
        with suppress(queue.Empty):
            message = self._inbox.get(timeout=max(0.0, timeout_s))
        self.check()
        return message

    def check(self) -> None:
        if self._failure:
            raise PipelineBroken(self._failure)

    def close(self) -> None:
        self._break("it was closed")
        for thread in self._threads:
            thread.join()

    def _repeat(self, action: Callable[[], None], peer: int) -> threading.Thread:
        def run() -> None:
            try:
                while not self._failure:
                    action()
            except RuntimeError as error:
                silent = any(words in str(error).lower() for words in ("timed out", "timeout"))
                if silent:
                    self._break(f"{self._names[peer]} was silent for {SILENCE_S:g} s")
                else:
                    self._break(f"the connection to {self._names[peer]} was lost")

        thread = threading.Thread(target=run, name="ring", daemon=True)
        thread.start()
        return thread

    def _receive_one(self) -> None:
        size = torch.zeros(1, dtype=torch.int64)
        self._group.recv([size], self._previous, _SIZE).wait()
        if size_bytes := int(size):
            body = torch.empty(size_bytes, dtype=torch.uint8)
            self._group.recv([body], self._previous, _BODY).wait()
            self._inbox.put(body.numpy().tobytes())

    def _send_one(self) -> None:
        message = b""
        with suppress(queue.Empty):
            message = self._outbox.get(timeout=_BEAT_S)
        self._group.send([torch.tensor([len(message)])], self._next, _SIZE).wait()
        if message:
            self._group.send([torch.frombuffer(bytearray(message), dtype=torch.uint8)], self._next, _BODY).wait()

    def _break(self, reason: str) -> None:
        self._failure = self._failure or reason
        # gloo has no call that closes its connections, but it closes them all when a wait times out.
        for peer in {self._previous, self._next}:
            with suppress(RuntimeError):
                self._group.recv([torch.zeros(1)], peer, _NEVER_SENT).wait(timedelta(milliseconds=1))
        for waiting in (self._inbox, self._outbox):
            waiting.put(b"")
