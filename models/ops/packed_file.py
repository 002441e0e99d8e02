"""Keeps packed weights in one mapped file, so that workers share them and start without packing."""

import fcntl
import hashlib
import itertools
import math
import mmap
import os
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from promptmill.models.ops.interface import prefer_huge_pages, reserve_memory
from promptmill.models.ops.packing import LAYOUT_VERSION, Matrix


class PackedWeights:
    def __init__(self, matrices: list[Matrix], precision: str) -> None:
        self._matrices = matrices
        self._precision = precision
        self._shapes = [matrix.packed_shape(precision) for matrix in matrices]
        self._offsets = [0, *itertools.accumulate(map(math.prod, self._shapes))]

    def from_cache(self, folder: Path, commit: str) -> list[NDArray[np.uint8]]:
        """Raises OSError if the file is not there and cannot be written."""
        contents = [(matrix.gated, [(part.name, part.shape) for part in matrix.parts]) for matrix in self._matrices]
        digest = hashlib.sha256(repr(contents).encode()).hexdigest()[:12]
        path = folder / f"{commit}-{self._precision}-v{LAYOUT_VERSION}-{digest}.weights"
        if not self._is_whole(path):
            folder.mkdir(parents=True, exist_ok=True)
            with path.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # workers that start together pack once
                if not self._is_whole(path):
                    self._write(path)
        with path.open("rb") as file:
            memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        prefer_huge_pages(memory)
        return self._views(memory)

    def in_memory(self) -> list[NDArray[np.uint8]]:
        views = self._views(reserve_memory(self._offsets[-1]))
        for matrix, view in zip(self._matrices, views, strict=True):
            matrix.pack(self._precision, view)
        return views

    def _views(self, memory: mmap.mmap) -> list[NDArray[np.uint8]]:
        return [np.ndarray(shape, np.uint8, memory, at) for shape, at in zip(self._shapes, self._offsets, strict=False)]

    def _is_whole(self, path: Path) -> bool:
        return path.is_file() and path.stat().st_size == self._offsets[-1]

    def _write(self, path: Path) -> None:
        partial = path.with_suffix(".partial")
        try:
            with partial.open("wb") as file:
                for matrix, shape in zip(self._matrices, self._shapes, strict=True):
                    packed = np.empty(shape, np.uint8)
                    matrix.pack(self._precision, packed)
                    file.write(packed.data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
