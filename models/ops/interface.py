"""The operations that architectures are written against.

A tensor is a float32 NumPy matrix with one row for each token. Architectures may slice its columns. All arithmetic
goes through `Ops`, because the native back end records a forward pass once and replays it without Python.
"""

import mmap
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from promptmill.models.weight import Weight

PAGE_TOKENS = 16

Tensor = NDArray[np.float32]
Indices = NDArray[np.int32]
Activation = Literal["identity", "silu", "gelu", "gelu_tanh", "relu", "sigmoid"]
Layer = Callable[[Tensor], Tensor]
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]

# How to sample from one row of logits. models/kernels/sampler.h explains the fields.
DRAW = np.dtype(
    [
        ("stream", "u8"),
        ("counter", "i4"),
        ("top_k", "i4"),
        ("temperature", "f4"),
        ("top_p", "f4"),
        ("min_p", "f4"),
        ("mask", "i4"),
        ("token", "i4"),
    ],
    align=True,
)


class Placement(NamedTuple):
    """Token t of a step is at positions[t], and the pages of its sequence begin at pages[tables[t]]."""

    positions: Indices
    tables: Indices
    pages: Indices


class Linear(Protocol):
    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor: ...


class Compiled(Protocol):
    """Its result is overwritten by the next call."""

    def __call__(self, x: Tensor, placement: Placement | None = None) -> Tensor: ...


class Ops(ABC):
    """Build the layers, call `prepare` once, and then run them, directly or through `compile`."""

    precision: str
    kernel: str
    _cache_dtype: type[np.generic]

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.notices: list[str] = []
        self.resident: list[NDArray[Any]] = []  # the weights that every step reads
        self._page_items = 0
        self._frequencies: set[tuple[float, ...]] = set()

    @abstractmethod
    def linear(self, *matrices: Weight, bias: Tensor | None = None, activation: Activation = "identity") -> Linear:
        """activation(x W' + bias) + residual, where W is the [out, in] matrices stacked."""

    @abstractmethod
    def gated_linear(self, gate: Weight, up: Weight, activation: Activation, bias: Tensor | None = None) -> Layer:
        """activation(x gate') * (x up'). `bias` is the gate's and then the other's."""

    @abstractmethod
    def norm(self, gain: Tensor, epsilon: float, bias: Tensor | None = None, centered: bool = False) -> Layer:
        """RMS norm, or layer norm when `centered`, of each run of len(gain) columns."""

    @abstractmethod
    def rotary(self, frequencies: Tensor) -> Layer:
        """Turns channel i of each head, with channel i + len(frequencies), by position * frequencies[i]."""

    @abstractmethod
    def attention(self, kv_heads: int, head_width: int, window: int = 0, scale: float | None = None) -> Attention:
        """Causal attention with its own part of the KV cache. A token sees `window` positions, its own included."""

    @abstractmethod
    def dense_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Indices, head_width: int
    ) -> Tensor:
        """Row r attends to the first visible[r] of the keys and values that lie end to end in its own row."""

    @abstractmethod
    def activate(self, x: Tensor, activation: Activation) -> Tensor: ...

    @abstractmethod
    def add(self, a: Tensor, b: Tensor) -> Tensor:
        """`b` may be a vector, which applies to every row, or one column, which applies to every column."""

    @abstractmethod
    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """Takes the operands that `add` takes."""

    @abstractmethod
    def compile(self, layer: Layer, width: int, max_rows: int) -> Compiled:
        """Rotary and attention run only inside a compiled layer, which then needs a placement."""

    @abstractmethod
    def sample(self, logits: Tensor, draws: NDArray[np.void], masks: NDArray[np.uint32]) -> None:
        """Sets each draw's `token`. A mask has a bit for each token, and rules out those whose bit is 0."""

    @abstractmethod
    def log_normalizer(self, logits: Tensor) -> float:
        """log(sum(exp(logits))) of one row."""

    @property
    def page_bytes(self) -> int:
        return self._page_items * np.dtype(self._cache_dtype).itemsize

    def prepare(self, pages: int = 0, context_tokens: int = 0) -> None:
        """Sets the KV cache aside. A page takes no memory until it is first written."""
        self._cache = lazy_zeros((pages, self._page_items), self._cache_dtype)
        self._angles = {key: _angle_table(key, context_tokens) for key in self._frequencies}

    def touch_pages(self, count: int) -> None:
        """Has the system supply the first pages' memory now. Doing so in a step stalls every thread."""
        self._cache[:count, :: mmap.PAGESIZE // self._cache.itemsize] = 0

    def copy_pages(self, copies: Indices) -> None:
        """Each row is a source and its target. One's target may be a later one's source."""
        for source, target in copies.tolist():
            self._cache[target] = self._cache[source]

    def _reserve_cache(self, items_per_page: int) -> Callable[[], NDArray[Any]]:
        columns = slice(self._page_items, self._page_items + items_per_page)
        self._page_items = columns.stop
        return lambda: self._cache[:, columns]

    def _reserve_angles(self, frequencies: Tensor) -> Callable[[], Tensor]:
        key = tuple(frequencies.tolist())
        self._frequencies.add(key)
        return lambda: self._angles[key]


def lazy_zeros(shape: tuple[int, ...], dtype: type[np.generic]) -> NDArray[Any]:
    return np.ndarray(shape, dtype, reserve_memory(int(np.prod(shape)) * np.dtype(dtype).itemsize))


def reserve_memory(size_bytes: int) -> mmap.mmap:
    memory = mmap.mmap(-1, max(size_bytes, 1), flags=mmap.MAP_PRIVATE)
    prefer_huge_pages(memory)
    return memory


def prefer_huge_pages(memory: mmap.mmap) -> None:
    try:
        memory.madvise(mmap.MADV_HUGEPAGE)
    except (AttributeError, OSError):
        return  # only Linux has them, and only if built with them


def _angle_table(frequencies: tuple[float, ...], positions: int) -> Tensor:
    # The product is rounded to float32, as it was in training.
    angles = np.outer(np.arange(positions, dtype=np.float32), np.array(frequencies, np.float32)).astype(np.float64)
    return np.concatenate([np.cos(angles), np.sin(angles)], axis=1, dtype=np.float32)
