"""The compiled module; models/kernels/bindings.cpp defines it."""

import enum
from typing import Any

from numpy.typing import NDArray

_Array = NDArray[Any]

def round_rotated(
    weights: _Array, guarded: list[int], levels: _Array, grids: _Array | None, scales: _Array
) -> None: ...
def supported() -> list[str]:
    """The instruction sets that this CPU runs, fastest first."""

class Activation(enum.Enum):
    identity = 0
    silu = 1
    gelu = 2
    gelu_tanh = 3
    relu = 4
    sigmoid = 5
    tanh = 6
    rough_gelu = 7

class Format(enum.Enum):
    int8 = 0
    int4 = 1
    q8 = 2
    q4 = 3
    bf16 = 4

_Packed = tuple[_Array, Format]

class Cpu:
    def __init__(self, kernel: str, threads: int, /) -> None: ...
    def sample(self, logits: _Array, draws: _Array, masks: _Array, /) -> None: ...
    def peak_multiply_adds_per_s(self) -> float: ...
    def log_normalizer(self, logits: _Array, /) -> float: ...

class Program:
    def __init__(self, cpu: Cpu, /) -> None: ...
    def linear(
        self,
        x: _Array,
        packed: _Packed,
        bias: _Array | None,
        activation: Activation,
        gated: bool,
        residual: _Array | None,
        out: _Array,
    ) -> None: ...
    def experts(
        self,
        x: _Array,
        logits: _Array,
        expand: list[_Packed],
        shrink: list[_Packed],
        inner_width: int,
        activation: Activation,
        chosen: int,
        sigmoid: bool,
        normalised: bool,
        epsilon: float,
        bias: _Array | None,
        scales: _Array | None,
        residual: _Array | None,
        out: _Array,
    ) -> None: ...
    def convolution(self, x: _Array, weights: _Array, activation: Activation, states: _Array, out: _Array) -> None: ...
    def delta_rule(
        self,
        queries: _Array,
        keys: _Array,
        values: _Array,
        strengths: _Array,
        steps: _Array,
        rates: _Array,
        key_width: int,
        states: _Array,
        out: _Array,
    ) -> None: ...
    def norm(
        self, x: _Array, gain: _Array, bias: _Array | None, epsilon: float, centered: bool, out: _Array
    ) -> None: ...
    def rotary(self, x: _Array, angles: _Array, head_width: int, out: _Array) -> None: ...
    def attention(
        self,
        queries: _Array,
        keys: _Array,
        values: _Array,
        cache: _Array,
        window: int,
        has_window_pages: bool,
        scale: float,
        level_bytes: int,
        out: _Array,
    ) -> None: ...
    def text_attention(
        self,
        queries: _Array,
        keys: _Array,
        values: _Array,
        bias: _Array | None,
        head_width: int,
        before: int,
        after: int,
        scale: float,
        out: _Array,
    ) -> None: ...
    def dense_attention(
        self, queries: _Array, keys: _Array, values: _Array, visible: _Array, head_width: int, out: _Array
    ) -> None: ...
    def activate(self, x: _Array, activation: Activation, out: _Array) -> None: ...
    def add(self, a: _Array, b: _Array, out: _Array) -> None: ...
    def multiply(self, a: _Array, b: _Array, out: _Array) -> None: ...
    def run(self, rows: int, /) -> None: ...
    def run_placed(
        self,
        positions: _Array,
        tables: _Array,
        pages: _Array,
        window_pages: _Array,
        angle_rows: _Array,
        runs: _Array,
        wanted_rows: int,
        /,
    ) -> None: ...
