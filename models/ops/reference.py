"""The `fp32` back end, on torch: the reference for the kernels, and the fallback where they do not compile."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from promptmill.models.bfloat16 import as_floats
from promptmill.models.ops import reference_sampler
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
    Placement,
    Routing,
    Tensor,
    as_rotation,
)
from promptmill.models.weight import Weight

_ACTIVATIONS: dict[Activation, Callable[[torch.Tensor], torch.Tensor]] = {
    "identity": lambda x: x,
    "silu": functional.silu,
    "gelu": functional.gelu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
    "rough_gelu": functional.gelu,
}


class _Sequence:
    """The tokens of a step that belong to one sequence."""

    def __init__(self, placement: Placement, tokens: slice) -> None:
        self.tokens = tokens
        self._positions = torch.from_numpy(placement.positions[tokens])
        self._table = int(placement.tables[tokens.start])

    def reach(self, page_ids: Indices, window: int) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The page and the slot of each position that some token sees, and which tokens see it."""
        end = int(self._positions[-1]) + 1
        seen = torch.arange(max(0, int(self._positions[0]) + 1 - (window or end)), end)
        distances = self._positions[:, None] - seen
        visible = (distances >= 0) & (distances < (window or end))
        return torch.from_numpy(page_ids)[self._table + seen // PAGE_TOKENS], seen % PAGE_TOKENS, visible


class TorchOps(Ops):
    precision = "fp32"
    kernel = "torch"

    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        torch.set_num_threads(threads)

    def compile(self, layer: Layer, width: int, max_rows: int) -> Compiled:
        def run(x: Tensor, placement: Placement | None = None, wanted: Indices | None = None) -> Tensor:
            if placement is not None:
                self._placement = placement
                self._angle_rows = self.angles.rows(placement.positions, placement.is_long)
                edges = [0, *np.flatnonzero(np.diff(placement.tables)) + 1, len(x)]
                self._sequences = [_Sequence(placement, tokens) for tokens in map(slice, edges, edges[1:])]
            return layer(x) if wanted is None else layer(x)[wanted]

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

    def rotary(self, frequencies: Tensor | Rotation) -> Layer:
        rotation = as_rotation(frequencies)
        angles, half = self.angles.reserve(rotation), len(rotation.frequencies)

        def rotate(x: Tensor) -> Tensor:
            cosines, sines = torch.from_numpy(angles()[self._angle_rows, None]).chunk(2, dim=2)
            first, second, rest = _by_head(x, rotation.head_width).tensor_split([half, 2 * half], dim=2)
            return _joined(torch.cat([first * cosines - second * sines, second * cosines + first * sines, rest], dim=2))

        return rotate

    def attention(
        self, kv_heads: int, head_width: int, window: int = 0, scale: float | None = None, plain_keys: bool = False
    ) -> Attention:
        arena = self.cache.arena_for(window)
        pages = arena.reserve(PAGE_TOKENS * 2 * kv_heads * head_width)

        def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            cache = torch.from_numpy(pages()).view(-1, PAGE_TOKENS, 2 * kv_heads, head_width)
            positions, tables = self._placement.positions, self._placement.tables
            page_ids = self._placement.pages if arena is self.cache.pages else self._placement.window_pages
            written = torch.from_numpy(page_ids[tables + positions // PAGE_TOKENS])
            cache[written, torch.from_numpy(positions % PAGE_TOKENS)] = _by_head(np.hstack([keys, values]), head_width)
            results = []
            for sequence in self._sequences:
                seen_pages, slots, visible = sequence.reach(page_ids, window)
                seen_keys, seen_values = cache[seen_pages, slots].transpose(0, 1)[None].chunk(2, dim=1)
                asking = _by_head(queries[sequence.tokens], head_width).transpose(0, 1)[None]
                result = functional.scaled_dot_product_attention(
                    asking, seen_keys, seen_values, visible, scale=scale, enable_gqa=True
                )
                results.append(result[0].transpose(0, 1))
            return _joined(torch.cat(results))

        return attend

    def text_attention(
        self, head_width: int, before: int = MOST_TEXT_TOKENS, after: int = MOST_TEXT_TOKENS, bias: Tensor | None = None
    ) -> Attention:
        def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
            results = []
            for first, end in self._placement.runs[:, :2]:
                heads = (_by_head(x[first:end], head_width).transpose(0, 1)[None] for x in (queries, keys, values))
                distances = torch.arange(end - first)[:, None] - torch.arange(end - first)
                mask = (distances <= before) & (distances >= -after)
                if bias is not None:
                    mask = torch.from_numpy(bias)[:, bias.shape[1] // 2 + distances].masked_fill(~mask, -torch.inf)
                asking, seen_keys, seen_values = heads
                result = functional.scaled_dot_product_attention(asking, seen_keys, seen_values, mask, enable_gqa=True)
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

    def experts(self, experts: Sequence[Expert], routing: Routing, activation: Activation) -> Mixture:
        networks = [(self.gated_linear(gate, up, activation), self.linear(down)) for gate, up, down in experts]

        def mix(x: Tensor, logits: Tensor, residual: Tensor | None = None) -> Tensor:
            chosen, shares = _route(logits, routing)
            result = np.zeros((len(x), experts[0].down.shape[0]), np.float32)
            for index in np.unique(chosen):
                (rows, ranks), (expand, shrink) = np.nonzero(chosen == index), networks[index]
                result[rows] += shrink(expand(x[rows])) * shares[rows, ranks, None]
            return result if residual is None else result + residual

        return mix

    def convolution(self, taps: Tensor, activation: Activation = "identity") -> Layer:
        states = self.cache.states.reserve(max(1, taps[1:].size))

        def convolve(x: Tensor) -> Tensor:
            result, kept = np.empty_like(x), states()[:, : taps[1:].size]
            for first, end, source, target in self._placement.runs:
                earlier = kept[source].reshape(taps[1:].shape) if source >= 0 else np.zeros_like(taps[1:])
                inputs = np.concatenate([earlier, x[first:end]])
                result[first:end] = sum(tap * inputs[at : at + end - first] for at, tap in enumerate(taps))
                kept[target] = inputs[end - first :].ravel()
            return self.activate(result, activation)

        return convolve

    def delta_rule(self, rates: Tensor, key_width: int, value_width: int) -> DeltaRule:
        shape = (len(rates), key_width, value_width)
        states = self.cache.states.reserve(int(np.prod(shape)))

        def advance(queries: Tensor, keys: Tensor, values: Tensor, strengths: Tensor, steps: Tensor) -> Tensor:
            group = len(rates) * key_width // keys.shape[1]
            asking, known = (
                _by_head(x, key_width).repeat_interleave(group, dim=1)[:, :, None] for x in (queries, keys)
            )
            decays = torch.exp(-torch.from_numpy(rates) * functional.softplus(_by_head(steps, 1)[..., 0]))
            wanted, shares = _by_head(values, value_width)[:, :, None], _by_head(strengths, 1).sigmoid()[..., None]
            results, kept = torch.empty_like(wanted), torch.from_numpy(states())
            for first, end, source, target in self._placement.runs:
                state = kept[source].view(shape) if source >= 0 else torch.zeros(shape)
                for token in range(first, end):
                    state = state * decays[token, :, None, None]
                    state += known[token].mT * ((wanted[token] - known[token] @ state) * shares[token])
                    results[token] = asking[token] @ state
                kept[target] = state.flatten()
            return _joined(results)

        return advance

    def activate(self, x: Tensor, activation: Activation) -> Tensor:
        return _joined(_ACTIVATIONS[activation](torch.from_numpy(x)))

    def add(self, a: Tensor, b: Tensor) -> Tensor:
        return a + _widened(b, a)

    def multiply(self, a: Tensor, b: Tensor) -> Tensor:
        return a * _widened(b, a)

    def sample(self, logits: Tensor, draws: NDArray[np.void], masks: NDArray[np.uint32]) -> None:
        reference_sampler.sample(logits, draws, masks)

    def log_normalizer(self, logits: Tensor) -> float:
        return float(torch.from_numpy(logits).logsumexp(0))


def _route(logits: Tensor, routing: Routing) -> tuple[NDArray[np.intp], Tensor]:
    """Each row's experts, and their shares."""
    scores = (torch.from_numpy(logits).sigmoid() if routing.sigmoid else torch.from_numpy(logits).softmax(1)).numpy()
    merits = logits if routing.bias is None else scores + routing.bias
    chosen = np.argsort(-merits, axis=1, kind="stable")[:, : routing.chosen]
    shares = np.take_along_axis(scores, chosen, axis=1)
    if routing.normalised:
        shares /= shares.sum(axis=1, keepdims=True) + routing.epsilon
    return chosen, shares if routing.scales is None else shares * routing.scales[chosen]


def _widened(b: Tensor, a: Tensor) -> Tensor:
    return b if b.shape[-1] in (1, a.shape[-1]) else np.repeat(b, a.shape[-1] // b.shape[-1], axis=-1)


def _by_head(x: Tensor, head_width: int) -> torch.Tensor:
    return torch.from_numpy(x).reshape(len(x), -1, head_width)


def _joined(x: torch.Tensor) -> Tensor:
    return x.flatten(1).numpy()
