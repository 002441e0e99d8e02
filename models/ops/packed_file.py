"""Keeps packed weights in one mapped file, so that workers share them and start without packing."""

import fcntl
import hashlib
import itertools
import math
import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from promptmill.models.ops.cache import prefer_huge_pages, reserve_memory
from promptmill.models.ops.packing import LAYOUT_VERSION, Matrix
from promptmill.models.progress import watcher


class PackedWeights:
    def __init__(self, matrices: list[Matrix], precision: str, notices: list[str]) -> None:
        self._matrices = matrices
        self._precision = precision
        self._notices = notices
        self._offsets = [0, *itertools.accumulate(math.prod(matrix.packed_shape) for matrix in matrices)]

    def from_cache(self, folder: Path, commit: str) -> list[NDArray[np.uint8]]:
        """Raises OSError if no sound file is there and none can be written."""
        contents = [
            (matrix.gated, matrix.format, [(part.name, part.shape) for part in matrix.parts])
            for matrix in self._matrices
        ]
        digest = hashlib.sha256(repr(contents).encode()).hexdigest()[:12]
        path = folder / f"{commit}-{self._precision}-v{LAYOUT_VERSION}-{digest}.weights"
        if (memory := self._mapped_if_sound(path)) is None:
            folder.mkdir(parents=True, exist_ok=True)
            with path.with_suffix(".lock").open("w") as lock:
                fcntl.flock(lock, fcntl.LOCK_EX)  # workers that start together pack once
                if (memory := self._mapped_if_sound(path)) is None:
                    if path.exists():
                        self._notices.append(f"The packed weights in {path} were damaged, and are packed again.")
                    self._write(path)
                    memory = _mapped(path)
        return self._views(memory)

    def in_memory(self) -> list[NDArray[np.uint8]]:
        views = self._views(reserve_memory(self._offsets[-1]))
        for matrix, view in zip(self._matrices, views, strict=True):
            matrix.pack(view)
        return views

    def _views(self, memory: mmap.mmap) -> list[NDArray[np.uint8]]:
        places = zip(self._matrices, self._offsets, strict=False)
        return [np.ndarray(matrix.packed_shape, np.uint8, memory, at) for matrix, at in places]

    def _mapped_if_sound(self, path: Path) -> mmap.mmap | None:
        """Every byte is checked at every start. That takes about as long as the first step would to read them."""
        with suppress(FileNotFoundError):
            if path.stat().st_size == self._offsets[-1]:
                checksum, memory = path.with_suffix(".checksum").read_bytes(), _mapped(path)
                if xxh3_128(memory).digest() == checksum:
                    return memory
        return None

    def _write(self, path: Path) -> None:
        partial, checksum, report = path.with_suffix(".partial"), xxh3_128(), watcher.get()
        try:
            with partial.open("wb") as file:
                for matrix in self._matrices:
                    packed = np.empty(matrix.packed_shape, np.uint8)
                    matrix.pack(packed)
                    file.write(packed.data)
                    checksum.update(packed.data)
                    if report:
                        report("packing", packed.nbytes)
                file.flush()
                os.fsync(file.fileno())
            path.with_suffix(".checksum").write_bytes(checksum.digest())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def _mapped(path: Path) -> mmap.mmap:
    """The lock lasts as long as the map. It and the checksum's time tell `PackedModel` what is in use, and when."""
    with path.open("rb") as file:
        with suppress(OSError):  # the folder may be read-only
            fcntl.flock(file, fcntl.LOCK_SH)
            os.utime(path.with_suffix(".checksum"))
        memory = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    prefer_huge_pages(memory)
    return memory
