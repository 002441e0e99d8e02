"""Requests that hold a server thread: streams, long polls and waiting completions."""

import json
import select
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from flask import Response, request

from promptmill.api.errors import ApiError
from promptmill.core.limits import over_limit

KEEP_ALIVE_S = 10
STALLED_READER_S = 120
PIECE_BYTES = 2**15  # a large event is made, and the socket filled, only this far ahead of the reader
_to_json = json.JSONEncoder(separators=(",", ":")).encode


class Slots:
    """Keeps some threads free for quick requests, such as the one that would cancel a stream's job."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._lock = threading.Lock()
        self.taken = 0

    @contextmanager
    def hold(self) -> Iterator[None]:
        with self._lock:
            if self.taken >= self._limit:
                what = "Too many streams, long polls and completions are open"
                raise ApiError(503, over_limit(what, self._limit, "max_streams"), code="too_many_streams")
            self.taken += 1
        try:
            yield
        finally:
            with self._lock:
                self.taken -= 1


class ClientGone(Exception):
    pass


def client_check() -> Callable[[], None]:
    """A function that raises ClientGone once this request's client has hung up.

    WSGI only notices that on a write, and a completion that is not streamed writes nothing until it ends.
    """
    connection: socket.socket | None = request.environ.get("gunicorn.socket")

    def check() -> None:
        if connection is not None and _is_closed(connection):
            raise ClientGone

    return check


def _is_closed(connection: socket.socket) -> bool:
    poller = select.poll()
    try:
        poller.register(connection, select.POLLIN)
        return bool(poller.poll(0)) and connection.recv(1, socket.MSG_PEEK) == b""
    except (OSError, ValueError):
        return True


def server_event(data: Any, name: str | None = None, event_id: str | None = None) -> str:
    """JSON here is ASCII, so no character of a text can pass for a line break."""
    return f"{_event_head(name, event_id)}{_to_json(data)}\n\n"


def large_event(data: Any, name: str | None = None, event_id: str | None = None) -> Iterator[str]:
    """`server_event` in pieces, so that a client that does not read costs neither time nor memory."""
    piece = _event_head(name, event_id)
    for part in _json_parts(data):
        piece += part
        if len(piece) >= PIECE_BYTES:
            yield piece
            piece = ""
    yield f"{piece}\n\n"


def _event_head(name: str | None, event_id: str | None) -> str:
    return (f"event: {name}\n" if name else "") + (f"id: {event_id}\n" if event_id else "") + "data: "


def _json_parts(value: Any) -> Iterator[str]:
    """Splits between choices and between tokens' log-probabilities."""
    if isinstance(value, dict) and not value.keys().isdisjoint(("choices", "logprobs")):
        for place, (name, member) in enumerate(value.items()):
            yield f"{',' if place else '{'}{_to_json(name)}:"
            yield from _json_parts(member)
        yield "}"
    elif value and isinstance(value, list) and isinstance(value[0], dict):
        for place, item in enumerate(value):
            yield "," if place else "["
            yield from _json_parts(item)
        yield "]"
    else:
        yield _to_json(value)


def event_stream(events: Iterator[str], held: ExitStack) -> Response:
    """Takes over what `held` holds, and lets go of it when the stream ends in any way.

    `events` yields an empty string whenever it has been idle for a moment.
    """
    check_client = client_check()
    _guard_against_stalling(request.environ.get("gunicorn.socket"))

    def until_client_leaves() -> Iterator[str]:
        yield ""  # sends the headers
        written_at = time.monotonic()
        with suppress(ClientGone):
            for event in events:
                if not event:
                    check_client()
                if event or time.monotonic() - written_at >= KEEP_ALIVE_S:
                    yield event or ": keep-alive\n\n"
                    written_at = time.monotonic()

    response = Response(until_client_leaves(), mimetype="text/event-stream")
    response.headers.update({"Cache-Control": "no-store", "X-Accel-Buffering": "no"})
    response.call_on_close(held.pop_all().close)
    return response


def _guard_against_stalling(connection: socket.socket | None) -> None:
    """A client that never reads again would keep its thread for ever, and megabytes. These options are Linux only."""
    if connection is not None and hasattr(socket, "TCP_USER_TIMEOUT"):
        with suppress(OSError):
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_READER_S * 1000)
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, PIECE_BYTES)
