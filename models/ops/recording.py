"""Collects kernel calls into a program that runs without Python."""

import mmap
import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import numpy as np

from promptmill.models import _kernels
from promptmill.models.ops.angles import Angles
from promptmill.models.ops.interface import Indices, Layer, Placement, Tensor


class Recording:
    """A layer's kernel calls over fixed buffers.

    A buffer is used again as soon as the layer drops its last reference, which keeps a step's activations in cache.
    Buffers are read-only to the layer: while it is recorded they hold nothing, so NumPy must not compute with them.
    """

    def __init__(self, cpu: _kernels.Cpu, angles: Angles, max_rows: int) -> None:
        self._angles = angles
        self._program = _kernels.Program(cpu)
        self._max_rows = max_rows
        self._spare: defaultdict[int, list[mmap.mmap]] = defaultdict(list)
        self._kept: list[object] = []

    def record(self, layer: Layer, width: int) -> None:
        x = self._buffer(width)
        self._input, self._output = _writable(x), _writable(layer(x))
        self.keep(layer)

    def keep(self, owner: object) -> None:
        """The program holds bare pointers, so whatever owns their memory must outlive it."""
        self._kept.append(owner)

    def add(self, kernel: Callable[..., None], width: int, tensors: list[Tensor], *arguments: Any) -> Tensor:
        if any(tensor.flags.writeable for tensor in tensors):
            raise TypeError("a compiled layer must do its arithmetic through Ops, not through NumPy")
        out = self._buffer(width)
        kernel(self._program, *arguments, out)
        return out

    def __call__(self, x: Tensor, placement: Placement | None = None, wanted: Indices | None = None) -> Tensor:
        # The program drops all but its first rows once nothing more is cached. A recurrent layer needs them in order.
        if placement is not None and wanted is not None and len(wanted) < len(x) and not len(placement.runs):
            order = np.concatenate([wanted, np.delete(np.arange(len(x)), wanted)])
            return self._run(x[order], placement.reordered(order), len(wanted))
        output = self._run(x, placement, len(x))
        return output if wanted is None else output[wanted]

    def _run(self, x: Tensor, placement: Placement | None, wanted_rows: int) -> Tensor:
        self._input[: len(x)] = x
        if placement is None:
            self._program.run(len(x))
        else:
            positions, tables, pages, window_pages, is_long, runs, _ = placement
            angle_rows = self._angles.rows(positions, is_long)
            self._program.run_placed(positions, tables, pages, window_pages, angle_rows, runs, wanted_rows)
        return self._output[:wanted_rows]

    def _buffer(self, width: int) -> Tensor:
        spare = self._spare[width]
        memory = spare.pop() if spare else mmap.mmap(-1, self._max_rows * width * 4, flags=mmap.MAP_PRIVATE)
        buffer: Tensor = np.ndarray((self._max_rows, width), np.float32, memory)
        buffer.flags.writeable = False
        weakref.finalize(buffer, spare.append, memory).atexit = False
        return buffer


def _writable(buffer: Tensor) -> Tensor:
    if not isinstance(buffer.base, mmap.mmap):
        raise TypeError("a compiled layer must return the whole result of an operation")
    return np.ndarray(buffer.shape, np.float32, buffer.base)
