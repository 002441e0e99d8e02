"""Keeps weights in RAM, so that the first job after a quiet spell does not wait for the disk."""

import ctypes
import mmap
import os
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
