"""The memory in which layers keep what they know of each sequence. worker/engine/memory/ hands out its slots."""

import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray


class Arena:
    """Numbered slots of one size, in each of which a layer has some columns. A slot takes no memory until written."""

    def __init__(self, dtype: type[np.generic]) -> None:
        self._dtype = np.dtype(dtype)
        self.slot_bytes = 0

    def reserve(self, items: int) -> Callable[[], NDArray[Any]]:
        """The result gives the layer's columns, once they are allocated."""
        first = self.slot_bytes // self._dtype.itemsize
        self.slot_bytes += items * self._dtype.itemsize
        return lambda: self._slots[:, first : first + items]

    def allocate(self, size_bytes: int) -> None:
        count = size_bytes // self.slot_bytes if self.slot_bytes else 0
        self._memory = reserve_memory(count * self.slot_bytes)
        self._slots = np.ndarray((count, self.slot_bytes // self._dtype.itemsize), self._dtype, self._memory)

    def touch(self, count: int) -> None:
        self._slots[:count, :: mmap.PAGESIZE // self._dtype.itemsize] = 0

    def copy(self, source: int, target: int) -> None:
        self._slots[target] = self._slots[source]

    def discard(self, slot: int) -> None:
        """Gives the slot's memory back to the system, apart from what it shares with its neighbours."""
        first = slot * self.slot_bytes + -(slot * self.slot_bytes) % mmap.PAGESIZE
        end = (slot + 1) * self.slot_bytes // mmap.PAGESIZE * mmap.PAGESIZE
        if first < end:
            self._memory.madvise(mmap.MADV_DONTNEED, first, end - first)


class Cache:
    """Each arena may grow to the whole budget. Whoever hands out the slots keeps their sum within it."""

    def __init__(self, page_dtype: type[np.generic]) -> None:
        self.pages = Arena(page_dtype)  # keys and values that are kept for the whole text
        self.window_pages = Arena(page_dtype)  # those that are kept only while a sliding window can see them
        self.states = Arena(np.float32)  # of recurrent layers
        self.separates_windows = False  # set it before the layers are built
        self.window_tokens = 0  # the widest window in `window_pages`

    @property
    def arenas(self) -> list[Arena]:
        """Those that some layer uses."""
        return [arena for arena in (self.pages, self.window_pages, self.states) if arena.slot_bytes]

    def arena_for(self, window: int) -> Arena:
        if not (window and self.separates_windows):
            return self.pages
        self.window_tokens = max(self.window_tokens, window)
        return self.window_pages


def reserve_memory(size_bytes: int) -> mmap.mmap:
    memory = mmap.mmap(-1, max(size_bytes, 1), flags=mmap.MAP_PRIVATE)
    prefer_huge_pages(memory)
    return memory


def prefer_huge_pages(memory: mmap.mmap) -> None:
    try:
        memory.madvise(mmap.MADV_HUGEPAGE)
    except (AttributeError, OSError):
        return  # only Linux has them, and only if built with them
