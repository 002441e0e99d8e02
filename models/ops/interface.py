"""The operations that architectures are written against.

A tensor is a float32 NumPy matrix with one row for each token. Architectures may slice its columns. All arithmetic
goes through `Ops`, because the native back end records a forward pass once and replays it without Python.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from promptmill.models.ops.angles import Angles, Rotation
from promptmill.models.ops.cache import Cache
from promptmill.models.weight import Weight

PAGE_TOKENS = 16
MOST_TEXT_TOKENS = 2**17  # in `text_attention`, whose 32-bit sums could overflow with more

Tensor = NDArray[np.float32]
Indices = NDArray[np.int32]
Activation = Literal["identity", "silu", "gelu", "gelu_tanh", "relu", "sigmoid", "tanh", "rough_gelu"]
Layer = Callable[[Tensor], Tensor]
Attention = Callable[[Tensor, Tensor, Tensor], Tensor]
DeltaRule = Callable[[Tensor, Tensor, Tensor, Tensor, Tensor], Tensor]  # of queries, keys, values, strengths, steps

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
    window_pages: Indices = np.empty(0, np.int32)  # like `pages`, for `Cache.window_pages`
    is_long: Indices = np.empty(0, np.int32)  # for each token, whether its text is longer than `Angles.short_tokens`
    runs: Indices = np.empty((0, 4), np.int32)  # see Run in models/kernels/kernels.h
    copies: Indices = np.empty((0, 3), np.int32)  # to make before the step: one of `Cache.arenas`, source, target

    @classmethod
    def of_texts(cls, lengths: Sequence[int]) -> "Placement":
        """Whole texts end to end, for layers that cache nothing. Each is a run."""
        runs = np.zeros((len(lengths), 4), np.int32)
        runs[:, 1] = np.cumsum(lengths)
        runs[1:, 0] = runs[:-1, 1]
        firsts = np.repeat(runs[:, 0], lengths)
        return cls(np.arange(len(firsts), dtype=np.int32) - firsts, firsts, np.empty(0, np.int32), runs=runs)

    def reordered(self, order: NDArray[np.intp]) -> "Placement":
        is_long = self.is_long[order] if len(self.is_long) else self.is_long
        return self._replace(positions=self.positions[order], tables=self.tables[order], is_long=is_long)


class Expert(NamedTuple):
    gate: Weight
    up: Weight
    down: Weight


@dataclass(frozen=True)
class Routing:
    """A row takes the `chosen` experts with the best scores, and their scores are their shares of its result."""

    chosen: int
    sigmoid: bool = False  # an expert's score is the sigmoid of its logit, and not its softmax
    normalised: bool = True  # the shares are divided by their sum plus `epsilon`
    epsilon: float = 0
    bias: Tensor | None = None  # for each expert: added to its score, only to rank it
    scales: Tensor | None = None  # for each expert: multiplies its share


class Mixture(Protocol):
    def __call__(self, x: Tensor, logits: Tensor, residual: Tensor | None = None) -> Tensor: ...


class Linear(Protocol):
    def __call__(self, x: Tensor, residual: Tensor | None = None) -> Tensor: ...


class Compiled(Protocol):
    """Its result is overwritten by the next call. With `wanted` it is only those rows, which saves some work."""

    def __call__(self, x: Tensor, placement: Placement | None = None, wanted: Indices | None = None) -> Tensor: ...


class Ops(ABC):
    """Build the layers, call `prepare` once, and then run them, directly or through `compile`."""

    precision: str
    kernel: str
    _cache_dtype: type[np.generic] = np.float32

    def __init__(self, threads: int) -> None:
        self.threads = threads
        self.notices: list[str] = []
        self.resident: list[NDArray[Any]] = []  # the weights that every step reads
        self.cache = Cache(self._cache_dtype)
        self.angles = Angles()

    @abstractmethod
    def linear(self, *matrices: Weight, bias: Tensor | None = None, activation: Activation = "identity") -> Linear:
        """activation(x W' + bias) + residual, where W is the [out, in] matrices stacked."""

    def precise_linear(
        self, *matrices: Weight, bias: Tensor | None = None, activation: Activation = "identity"
    ) -> Linear:
        """In 16 bits or more, whatever the precision. It is for small matrices that decide much, such as a router."""
        return self.linear(*matrices, bias=bias, activation=activation)

    @abstractmethod
    def gated_linear(self, gate: Weight, up: Weight, activation: Activation, bias: Tensor | None = None) -> Layer:
        """activation(x gate') * (x up'). `bias` is the gate's and then the other's."""

    @abstractmethod
    def norm(self, gain: Tensor, epsilon: float, bias: Tensor | None = None, centered: bool = False) -> Layer:
        """RMS norm, or layer norm when `centered`, of each run of len(gain) columns."""

    @abstractmethod
    def rotary(self, frequencies: Tensor | Rotation) -> Layer:
        """Turns channel i of each head, with channel i + len(frequencies), by position * frequencies[i]."""

    @abstractmethod
    def attention(
        self, kv_heads: int, head_width: int, window: int = 0, scale: float | None = None, plain_keys: bool = False
    ) -> Attention:
        """Causal attention with its own part of the KV cache. A token sees `window` positions, its own included.

        Keys with a bias or a norm's gain can be far larger than what tells them apart. `plain_keys` have neither, so
        they and their values may be cached in 8 bits.
        """

    @abstractmethod
    def text_attention(
        self, head_width: int, before: int = MOST_TEXT_TOKENS, after: int = MOST_TEXT_TOKENS, bias: Tensor | None = None
    ) -> Attention:
        """Attention within each text of `Placement.of_texts`. A token sees so many positions `before` and `after` it.

        `bias` has a row for each head. Its entry at the middle + query's position - key's position adds to a score.
        """

    @abstractmethod
    def dense_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Indices, head_width: int
    ) -> Tensor:
        """Row r attends to the first visible[r] of the keys and values that lie end to end in its own row."""

    @abstractmethod
    def experts(self, experts: Sequence[Expert], routing: Routing, activation: Activation) -> Mixture:
        """Gated feed-forwards, of which the logits choose a few for each row. A tie goes to the earlier expert."""

    @abstractmethod
    def convolution(self, taps: Tensor, activation: Activation = "identity") -> Layer:
        """Column c at position p becomes the sum over t of taps[t, c] * x[p - len(taps) + 1 + t, c], activated."""

    @abstractmethod
    def delta_rule(self, rates: Tensor, key_width: int, value_width: int) -> DeltaRule:
        """The gated delta rule, with a rate for each value head; see DeltaRule in models/kernels/kernels.h."""

    @abstractmethod
    def activate(self, x: Tensor, activation: Activation) -> Tensor: ...

    @abstractmethod
    def add(self, a: Tensor, b: Tensor) -> Tensor:
        """`b` may be a vector, which applies to every row, or have a column for each equal run of a's columns."""

    @abstractmethod
    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        """Takes the operands that `add` takes."""

    @abstractmethod
    def compile(self, layer: Layer, width: int, max_rows: int) -> Compiled:
        """Rotary, attention and recurrent layers run only inside a compiled one, which then needs a placement."""

    def compile_for_each_thread(self, layer: Layer, width: int, max_rows: int) -> list[Compiled]:
        """Copies that each compute on their caller's thread alone, so all can run at once. A back end may have none."""
        return []

    @abstractmethod
    def sample(self, logits: Tensor, draws: NDArray[np.void], masks: NDArray[np.uint32]) -> None:
        """Sets each draw's `token`. A mask has a bit for each token, and rules out those whose bit is 0."""

    @abstractmethod
    def log_normalizer(self, logits: Tensor) -> float:
        """log(sum(exp(logits))) of one row."""

    @property
    def page_bytes(self) -> int:
        """Of PAGE_TOKENS positions in every layer. For a model without attention, it is the size of a state."""
        cache = self.cache
        return cache.pages.slot_bytes + cache.window_pages.slot_bytes or cache.states.slot_bytes

    def prepare(self, pages: int = 0, context_tokens: int = 0) -> None:
        """Sets the memory of that many pages aside. None of it is taken until it is first written."""
        for arena in (self.cache.pages, self.cache.window_pages, self.cache.states):
            arena.allocate(pages * self.page_bytes)
        self.angles.allocate(context_tokens)

    def touch_pages(self, count: int) -> None:
        """Has the system supply the first pages' memory now. Doing so in a step stalls every thread."""
        if len(arenas := self.cache.arenas) == 1:  # with several, it is not known yet which will need the memory
            arenas[0].touch(count)


def as_rotation(frequencies: Tensor | Rotation) -> Rotation:
    if isinstance(frequencies, Rotation):
        return frequencies
    return Rotation(tuple(frequencies.tolist()), 2 * len(frequencies))
