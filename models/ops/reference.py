"""The `fp32` back end, on torch: the reference for the kernels, and the fallback where they do not compile."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from promptmill.models.bfloat16 import as_floats
from promptmill.models.ops import reference_sampler
from promptmill.models.ops.interface import (
    PAGE_TOKENS,
    Activation,
    Attention,
    Compiled,
    Indices,
    Layer,
    Linear,
    Ops,
    Placement,
    Tensor,
)
from promptmill.models.weight import Weight

_ACTIVATIONS: dict[Activation, Callable[[torch.Tensor], torch.Tensor]] = {
    "identity": lambda x: x,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
}


class _Sequence:
    """The tokens of a step that belong to one sequence, and where its keys and values are."""

    def __init__(self, placement: Placement, tokens: slice) -> None:
        self.tokens = tokens
        positions = torch.from_numpy(placement.positions[tokens])
        seen = torch.arange(int(positions[-1]) + 1)
        self.pages = torch.from_numpy(placement.pages)[int(placement.tables[tokens.start]) + seen // PAGE_TOKENS]
        self.slots = seen % PAGE_TOKENS
        self.distances = positions[:, None] - seen


class TorchOps(Ops):
    precision = "fp32"
    kernel = "torch"
    _cache_dtype = np.float32

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        torch.set_num_threads(threads)

    def compile(self, layer: Layer, width: int, max_rows: int) -> Compiled:
        def run(x: Tensor, placement: Placement | None = None) -> Tensor:
            if placement is not None:
                self._placement = placement
                edges = [0, *np.flatnonzero(np.diff(placement.tables)) + 1, len(x)]
                self._sequences = [_Sequence(placement, tokens) for tokens in map(slice, edges, edges[1:])]
            return layer(x)

        return run

    def linear(self, *matrices: Weight, bias: Tensor | None = None, activation: Activation = "identity") -> Linear:
        stacked = np.concatenate([as_floats(matrix.read()) for matrix in matrices])
        self.resident.append(stacked)

        def multiply(x: Tensor, residual: Tensor | None = None) -> Tensor:
            product = (torch.from_numpy(x) @ torch.from_numpy(stacked).T).numpy()
            result = self.activate(product if bias is None else product + bias, activation)
            return result if residual is None else result + residual

        return multiply

    def gated_linear(self, gate: Weight, up: Weight, activation: Activation, bias: Tensor | None = None) -> Layer:
        both = self.linear(gate, up, bias=bias)

        def multiply(x: Tensor) -> Tensor:
            gates, ups = np.split(both(x), 2, axis=1)
            return self.activate(gates, activation) * ups

        return multiply

    def norm(self, gain: Tensor, epsilon: float, bias: Tensor | None = None, centered: bool = False) -> Layer:
        function = functional.layer_norm if centered else functional.rms_norm

        def normalise(x: Tensor) -> Tensor:
            spans = function(_by_head(x, len(gain)), [len(gain)], torch.from_numpy(gain), eps=epsilon)
            return _joined(spans if bias is None else spans + torch.from_numpy(bias))

        return normalise

    def rotary(self, frequencies: Tensor) -> Layer:
        angles = self._reserve_angles(frequencies)

        def rotate(x: Tensor) -> Tensor:
            cosines, sines = torch.from_numpy(angles()[self._placement.positions, None]).chunk(2, dim=2)
            first, second = _by_head(x, 2 * len(frequencies)).chunk(2, dim=2)
            return _joined(torch.cat([first * cosines - second * sines, second * cosines + first * sines], dim=2))

        return rotate

    def attention(self, kv_heads: int, head_width: int, window: int = 0, scale: float | None = None) -> Attention:
        pages = self._reserve_cache(PAGE_TOKENS * 2 * kv_heads * head_width)

        def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache = torch.from_numpy(pages()).view(-1, PAGE_TOKENS, 2 * kv_heads, head_width)
            positions, tables, page_ids = self._placement
            written = torch.from_numpy(page_ids[tables + positions // PAGE_TOKENS])
            cache[written, torch.from_numpy(positions % PAGE_TOKENS)] = _by_head(np.hstack([keys, values]), head_width)
            results = []
            for sequence in self._sequences:
                seen_keys, seen_values = cache[sequence.pages, sequence.slots].transpose(0, 1)[None].chunk(2, dim=1)
                visible = (sequence.distances >= 0) & (sequence.distances < (window or len(sequence.slots)))
                asking = _by_head(queries[sequence.tokens], head_width).transpose(0, 1)[None]
                result = functional.scaled_dot_product_attention(
                    asking, seen_keys, seen_values, visible, scale=scale, enable_gqa=True
                )
                results.append(result[0].transpose(0, 1))
            return _joined(torch.cat(results))

        return attend

    def dense_attention(
        self, queries: Tensor, keys: Tensor, values: Tensor, visible: Indices, head_width: int
    ) -> Tensor:
        asking = _by_head(queries, head_width)[:, :, None]
        entries = [
            torch.from_numpy(x).reshape(len(x), -1, asking.shape[1], head_width).transpose(1, 2) for x in (keys, values)
        ]
        mask = torch.arange(entries[0].shape[2]) < torch.from_numpy(visible)[:, None, None, None]
        return _joined(functional.scaled_dot_product_attention(asking, entries[0], entries[1], mask))

    def activate(self, x: Tensor, activation: Activation) -> Tensor:
        return _joined(_ACTIVATIONS[activation](torch.from_numpy(x)))

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return a * b

    def sample(self, logits: Tensor, draws: NDArray[np.void], masks: NDArray[np.uint32]) -> None:
        reference_sampler.sample(logits, draws, masks)

    def log_normalizer(self, logits: Tensor) -> float:
        return float(torch.from_numpy(logits).logsumexp(0))


def _by_head(x: Tensor, head_width: int) -> torch.Tensor:
    return torch.from_numpy(x).reshape(len(x), -1, head_width)


def _joined(x: torch.Tensor) -> Tensor:
    return x.flatten(1).numpy()
