"""Passes messages from each member of a pipeline to the next, and from the last to the head, over gloo.

Each member also sends an empty message twice a second, so silence means trouble. Whoever notices it closes every
connection, and the others then learn of it at once.

gloo writes a message only when the peer has posted a buffer for it. Buffers are therefore posted ahead, so that a
message leaves within `send`. Otherwise a thread has to take the CPU from the next step, which costs milliseconds.
"""

import queue
import struct
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta

import torch
from torch.distributed import Store, Work  # type: ignore[attr-defined]

from promptmill.worker.stages.errors import PipelineBroken
from promptmill.worker.stages.gloo import open_group

SILENCE_S = 5.0
_BEAT_S = 0.5
_FRAME_BYTES = 2**20  # of a message. A frame may be shorter than the buffer that receives it.
_BYTES_LEFT = struct.Struct("<Q")  # of the message, this frame's included; it begins each frame
_POSTED_FRAMES = 8
_FRAME, _NEVER_SENT = range(2)  # gloo's tags


class Ring:
    def __init__(self, store: Store, own_ip: str, rank: int, names: list[str]) -> None:
        """Every member calls this at about the same time. Raises RuntimeError if they cannot all connect."""
        self._group = open_group(store, own_ip, rank, len(names), SILENCE_S)
        self._names = names
        self._previous, self._next = (rank - 1) % len(names), (rank + 1) % len(names)
        self._inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._posted: deque[tuple[Work, bytearray]] = deque()
        self._sending: deque[Work] = deque()  # each keeps its frame alive
        self._send_lock = threading.Lock()
        self._broken = threading.Event()
        self._failure = ""
        for _ in range(_POSTED_FRAMES):
            self._post(bytearray(_BYTES_LEFT.size + _FRAME_BYTES))
        self._threads = [self._repeat(self._receive_message, self._previous), self._repeat(self._beat, self._next)]

    def send(self, message: bytes) -> None:
        """Does not wait for the peer."""
        with self._send_lock, self._breaking_on_error(self._next):
            for start in range(0, max(1, len(message)), _FRAME_BYTES):
                frame = bytearray(_BYTES_LEFT.pack(len(message) - start))
                frame += memoryview(message)[start : start + _FRAME_BYTES]
                self._sending.append(self._group.send([_as_tensor(frame)], self._next, _FRAME))

    def receive(self, timeout_s: float) -> bytes | None:
        """None if nothing came in time."""
        message = None
        with suppress(queue.Empty):
            message = self._inbox.get(timeout=max(0.0, timeout_s))
        self.check()
        return message

    def check(self) -> None:
        if self._broken.is_set():
            raise PipelineBroken(self._failure)

    def close(self) -> None:
        self._break("it was closed")
        for thread in self._threads:
            thread.join()

    def _repeat(self, action: Callable[[], None], peer: int) -> threading.Thread:
        def run() -> None:
            with self._breaking_on_error(peer):
                while not self._broken.is_set():
                    action()

        thread = threading.Thread(target=run, name="ring", daemon=True)
        thread.start()
        return thread

    def _post(self, buffer: bytearray) -> None:
        self._posted.append((self._group.recv([_as_tensor(buffer)], self._previous, _FRAME), buffer))

    def _receive_message(self) -> None:
        parts, is_whole = [], False
        while not is_whole:
            work, buffer = self._posted.popleft()
            work.wait()
            (bytes_left,) = _BYTES_LEFT.unpack_from(buffer)
            parts.append(buffer[_BYTES_LEFT.size : _BYTES_LEFT.size + bytes_left])
            is_whole = bytes_left <= _FRAME_BYTES
            self._post(buffer)
        if message := b"".join(parts):
            self._inbox.put(message)

    def _beat(self) -> None:
        self.send(b"")
        for _ in range(len(self._sending)):
            self._sending.popleft().wait()
        self._broken.wait(_BEAT_S)

    @contextmanager
    def _breaking_on_error(self, peer: int) -> Iterator[None]:
        try:
            yield
        except RuntimeError as error:
            if any(words in str(error).lower() for words in ("timed out", "timeout")):
                self._break(f"{self._names[peer]} was silent for {SILENCE_S:g} s")
            else:
                self._break(f"the connection to {self._names[peer]} was lost")

    def _break(self, reason: str) -> None:
        self._failure = self._failure or reason
        self._broken.set()
        self._inbox.put(b"")
        # gloo has no call that closes its connections, but it closes them all when a wait times out.
        for peer in {self._previous, self._next}:
            with suppress(RuntimeError):
                self._group.recv([torch.zeros(1)], peer, _NEVER_SENT).wait(timedelta(milliseconds=1))


def _as_tensor(buffer: bytearray) -> torch.Tensor:
    return torch.frombuffer(buffer, dtype=torch.uint8)
