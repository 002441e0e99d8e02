"""The `int4`, `int8` and `bf16` back end: every operation is a kernel of models/kernels/."""

import math
from collections.abc import Callable, Sequence
from itertools import accumulate, groupby, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from promptmill.models import _kernels
from promptmill.models._kernels import Program
from promptmill.models.ops.angles import Rotation
from promptmill.models.ops.interface import (
    MOST_TEXT_TOKENS,
    PAGE_TOKENS,
    Activation,
    Attention,
    Compiled,
    DeltaRule,
    Expert,
    Indices,
    Layer,
    Linear,
    Mixture,
    Ops,
    Routing,
    Tensor,
    as_rotation,
)
from promptmill.models.ops.packed_file import PackedWeights
from promptmill.models.ops.packing import Matrix, format_of
from promptmill.models.ops.recording import Recording
from promptmill.models.weight import Weight

Packed = tuple[NDArray[np.uint8], _kernels.Format]
_STRIP_COLUMNS = 64  # kStripColumns in models/kernels/kernels.h
_KV_SCALE_BYTES = 8  # a key and a value each have a float32 scale
_ROTATED_HEAD = 64  # kRotatedHead: an 8-bit cache has passed the quality gate at no other width
_PLACED_KERNELS = (Program.rotary, Program.attention, Program.text_attention, Program.convolution, Program.delta_rule)


class NativeOps(Ops):
    _cache_dtype = np.uint8

    def __init__(self, precision: str, kernel: str, threads: int, cache_dir: Path, commit: str) -> None:
        super().__init__(threads)
        self.precision = precision
        self.kernel = kernel
        self._cpu = _kernels.Cpu(kernel, threads)
        self._cache_dir = cache_dir
        self._commit = commit
        self._matrices: list[Matrix] = []
        self._recording: Recording | None = None

    def prepare(self, pages: int = 0, context_tokens: int = 0) -> None:
        super().prepare(pages, context_tokens)
        packed = PackedWeights(self._matrices, self.precision, self.notices)
        try:
            self._panels = packed.from_cache(self._cache_dir, self._commit)
        except OSError as error:
            self.notices.append(
                f"Packed weights cannot be kept in {self._cache_dir} ({error.strerror}), so every start packs them "
                "again. Set PROMPTMILL_CACHE_DIR to a folder with room."
            )
            self._panels = packed.in_memory()
        self.resident += self._panels

    def compile(self, layer: Layer, width: int, max_rows: int) -> Compiled:
        return self._record(self._cpu, layer, width, max_rows)

    def compile_for_each_thread(self, layer: Layer, width: int, max_rows: int) -> list[Compiled]:
        return [self._record(_kernels.Cpu(self.kernel, 1), layer, width, max_rows) for _ in range(self.threads)]

    def _record(self, cpu: _kernels.Cpu, layer: Layer, width: int, max_rows: int) -> Recording:
        self._recording = recording = Recording(cpu, self.angles, max_rows)
        try:
            recording.record(layer, width)
        finally:
            self._recording = None
        return recording

    def linear(self, *matrices: Weight, bias: Tensor | None = None, activation: Activation = "identity") -> Linear:
        by_format = groupby(matrices, lambda part: format_of(part, self.precision))
        return self._linear([Matrix(tuple(parts), name) for name, parts in by_format], bias, activation)

    def precise_linear(
        self, *matrices: Weight, bias: Tensor | None = None, activation: Activation = "identity"
    ) -> Linear:
        return self._linear([Matrix(matrices, "bf16")], bias, activation)

    def gated_linear(self, gate: Weight, up: Weight, activation: Activation, bias: Tensor | None = None) -> Layer:
        return self._linear([self._gated(gate, up)], bias, activation)

    def norm(self, gain: Tensor, epsilon: float, bias: Tensor | None = None, centered: bool = False) -> Layer:
        return lambda x: self._call(Program.norm, x.shape[1], [x], x, gain, bias, epsilon, centered)

    def rotary(self, frequencies: Tensor | Rotation) -> Layer:
        rotation = as_rotation(frequencies)
        angles = self.angles.reserve(rotation)
        return lambda x: self._call(Program.rotary, x.shape[1], [x], x, angles(), rotation.head_width)

    def attention(
        self, kv_heads: int, head_width: int, window: int = 0, scale: float | None = None, plain_keys: bool = False
    ) -> Attention:
        arena, padded_width = self.cache.arena_for(window), head_width + -head_width % PAGE_TOKENS
        level_bytes = 1 if self.precision != "bf16" and plain_keys and head_width == _ROTATED_HEAD else 2
        cache = arena.reserve(kv_heads * PAGE_TOKENS * (2 * level_bytes * padded_width + _KV_SCALE_BYTES))
        settings = (window, arena is self.cache.window_pages, scale or 1 / math.sqrt(head_width), level_bytes)

        def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            tensors, by_head = [queries, keys, values], cache().reshape(len(cache()), kv_heads, -1)
            return self._call(Program.attention, queries.shape[1], tensors, *tensors, by_head, *settings)

        return attend

    def text_attention(
        self, head_width: int, before: int = MOST_TEXT_TOKENS, after: int = MOST_TEXT_TOKENS, bias: Tensor | None = None
    ) -> Attention:
        settings = (
            bias,
            head_width,
            min(before, MOST_TEXT_TOKENS),
            min(after, MOST_TEXT_TOKENS),
            1 / math.sqrt(head_width),
        )
        return lambda *inputs: self._call(Program.text_attention, inputs[0].shape[1], [*inputs], *inputs, *settings)

    def dense_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Indices, head_width: int
    ) -> Tensor:
        tensors = [queries, keys, values]
        return self._call(Program.dense_attention, queries.shape[1], tensors, *tensors, visible, head_width)

    def experts(self, experts: Sequence[Expert], routing: Routing, activation: Activation) -> Mixture:
        expand = [self._packed(self._gated(gate, up)) for gate, up, _ in experts]
        shrink = [self._packed(Matrix((down,), format_of(down, self.precision))) for _, _, down in experts]
        width, inner_width = experts[0].down.shape
        choice = (routing.chosen, routing.sigmoid, routing.normalised, routing.epsilon, routing.bias, routing.scales)
        settings = (inner_width, _kernels.Activation[activation], *choice)

        def mix(x: Tensor, logits: Tensor, residual: Tensor | None = None) -> Tensor:
            tensors = [x, logits] if residual is None else [x, logits, residual]
            matrices = ([packed() for packed in expand], [packed() for packed in shrink])
            return self._call(Program.experts, width, tensors, x, logits, *matrices, *settings, residual)

        return mix

    def convolution(self, taps: Tensor, activation: Activation = "identity") -> Layer:
        states = self.cache.states.reserve(max(1, taps[1:].size))
        settings = (np.ascontiguousarray(taps), _kernels.Activation[activation])
        return lambda x: self._call(Program.convolution, x.shape[1], [x], x, *settings, states())

    def delta_rule(self, rates: Tensor, key_width: int, value_width: int) -> DeltaRule:
        states = self.cache.states.reserve(len(rates) * key_width * (value_width + -value_width % _STRIP_COLUMNS))
        width = len(rates) * value_width
        return lambda *inputs: self._call(Program.delta_rule, width, [*inputs], *inputs, rates, key_width, states())

    def activate(self, x: Tensor, activation: Activation) -> Tensor:
        return self._call(Program.activate, x.shape[1], [x], x, _kernels.Activation[activation])

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return self._combine(Program.add, a, b)

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return self._combine(Program.multiply, a, b)

    def sample(self, logits: Tensor, draws: NDArray[np.void], masks: NDArray[np.uint32]) -> None:
        self._cpu.sample(logits, draws.view(np.uint8), masks)

    def log_normalizer(self, logits: Tensor) -> float:
        return self._cpu.log_normalizer(logits)

    def _packed(self, matrix: Matrix) -> Callable[[], Packed]:
        """The result can be called after `prepare`."""
        index = len(self._matrices)
        self._matrices.append(matrix)
        return lambda: (self._panels[index], _kernels.Format[matrix.format])

    def _gated(self, gate: Weight, up: Weight) -> Matrix:
        formats = {format_of(gate, self.precision), format_of(up, self.precision)}
        return Matrix((gate, up), formats.pop() if len(formats) == 1 else "int8", gated=True)

    def _linear(self, stack: list[Matrix], bias: Tensor | None, activation: Activation) -> Linear:
        """Matrices of different formats are separate products, which write to their own columns."""
        edges = [0, *accumulate(matrix.outputs for matrix in stack)]
        biases = [None] * len(stack) if bias is None else np.split(bias, edges[1:-1])
        products = [
            (self._packed(matrix), None if own is None else matrix.pack_bias(own), matrix.gated, slice(*columns))
            for matrix, own, columns in zip(stack, biases, pairwise(edges), strict=True)
        ]

        def add_products(program: Program, x: Tensor, residual: Tensor | None, out: Tensor) -> None:
            for packed, own_bias, gated, columns in products:
                part = None if residual is None else residual[:, columns]
                program.linear(x, packed(), own_bias, _kernels.Activation[activation], gated, part, out[:, columns])

        def multiply(x: Tensor, residual: Tensor | None = None) -> Tensor:
            return self._call(add_products, edges[-1], [x] if residual is None else [x, residual], x, residual)

        return multiply

    def _combine(self, kernel: Callable[..., None], a: Tensor, b: Tensor) -> Tensor:
        if b.ndim == 1:
            if self._recording:
                self._recording.keep(b)
            b = np.broadcast_to(b, (len(a), len(b)))
        return self._call(kernel, a.shape[1], [a, b], a, b)

    def _call(self, kernel: Callable[..., None], width: int, tensors: list[Tensor], *arguments: Any) -> Tensor:
        """`tensors` are those of the arguments that have a row for each token."""
        if self._recording:
            return self._recording.add(kernel, width, tensors, *arguments)
        if kernel in _PLACED_KERNELS:
            raise TypeError("rotary, attention and recurrent layers run only inside a compiled layer")
        out = np.empty((len(tensors[0]), width), np.float32)
        program = Program(self._cpu)
        kernel(program, *arguments, out)
        program.run(len(out))
        return out
