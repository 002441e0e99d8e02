"""Lets whoever loads a model watch the slow parts: fetching its files, and packing its weights."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Phase = Literal["fetching", "packing"]
Watcher = Callable[[Phase, int], None]  # gets the bytes that were done since its last call

watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


@contextmanager
def watched_by(callback: Watcher) -> Iterator[None]:
    token = watcher.set(callback)
    try:
        yield
    finally:
        watcher.reset(token)
