"""Libraries make many objects and hardly any garbage. Looking through them slows a process's start and its end."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS_PER_COLLECTION = 10_000  # at Python's default, the rows under way are looked through again and again


@contextmanager
def without_collecting() -> Iterator[None]:
    """For imports in a process of our own. What exists by then is left out of later collections, which get rarer."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
        gc.enable()
