"""Keeps weights in RAM, so that the first job after a quiet spell does not wait for the disk, or lets them go."""

import ctypes
import mmap
import os
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from promptmill.models.errors import ModelError


def lock_in_memory(arrays: list[NDArray[Any]]) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    for array in arrays:
        low, high = np.lib.array_utils.byte_bounds(array)
        if libc.mlock(ctypes.c_void_p(low), ctypes.c_size_t(high - low)):
            needed_kib = sum(array.nbytes for array in arrays) // 1024
            raise ModelError(
                f"PROMPTMILL_LOCK_MEMORY failed ({os.strerror(ctypes.get_errno())}): weights take {needed_kib} KiB, "
                "and `ulimit -l` must allow that."
            )


def touch(arrays: list[NDArray[Any]]) -> None:
    for array in arrays:
        data = array.ravel(order="K").view(np.uint8)
        data[:: mmap.PAGESIZE].max(initial=data[-1])


def let_go(arrays: list[NDArray[Any]]) -> None:
    """Unmaps those that are views of a file, which the system can then drop. They come back as they are next read."""
    for memory in {id(owner): owner for owner in map(_owner, arrays)}.values():
        if isinstance(memory, mmap.mmap) and memoryview(memory).readonly:  # any other would lose its contents
            with suppress(OSError):  # it is locked
                memory.madvise(mmap.MADV_DONTNEED)


def _owner(view: object) -> object:
    inner = view.obj if isinstance(view, memoryview) else getattr(view, "base", None)
    return view if inner is None else _owner(inner)
