"""One layer of revision B. It runs all rows and chunks of a level at once; plan.py says which vectors meet."""

from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from promptmill.models.architectures.recursive_compressor.plan import Level
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.ops.interface import Activation, Indices, Layer, Linear, Ops, Tensor

_EPSILON = float(np.finfo(np.float32).eps)  # PyTorch's default for this norm


class Sizes(NamedTuple):
    width: int
    head_width: int
    inner_width: int
    chunk_size: int
    slot_count: int


class Kept(NamedTuple):
    """What a row keeps of one level, stream after stream. Each vector is a key and then a value."""

    raw_entries: Tensor  # of the unfinished chunk, for its summary
    entries: Tensor  # of the unfinished chunk, for attention within it
    contexts: Tensor


LayerState = dict[int, Kept]  # by level


def rms_norm(ops: Ops, weights: Checkpoint, name: str, width: int) -> Layer:
    return ops.norm(weights.vector(name + ".weight", width), _EPSILON)


class GatedAttention:
    def __init__(self, ops: Ops, weights: Checkpoint, at: str, sizes: Sizes, sees_one: bool = False) -> None:
        """With `sees_one`, every softmax has one entry, so queries and keys are never computed."""

        def affine(*names: str, activation: Activation = "identity") -> Linear:
            matrices = [weights.take(f"{at}{name}_linear.weight", sizes.width, sizes.width) for name in names]
            biases = [weights.vector(f"{at}{name}_linear.bias", sizes.width) for name in names]
            return ops.linear(*matrices, bias=np.concatenate(biases), activation=activation)

        self._ops, self._sizes = ops, sizes
        self._query = None if sees_one else affine("query")
        self.remember = affine("value") if sees_one else affine("key", "value")
        self._gate, self._out = affine("gate", activation="sigmoid"), affine("out")
        for name in ("query", "key") if sees_one else ():
            weights.take(f"{at}{name}_linear.weight", sizes.width, sizes.width)
            weights.take(f"{at}{name}_linear.bias", sizes.width)

    def __call__(
        self, x: Tensor, normed: Tensor, memory: Tensor, seen: Indices, visible: Indices | None = None
    ) -> Tensor:
        """Adds to x[i] what normed[i] reads from the first visible[i] of memory[seen[i]]."""
        width = self._sizes.width
        read = memory[seen, -width:].reshape(len(x), -1)
        if self._query is not None:
            keys = memory[seen, :width].reshape(len(x), -1)
            visible = np.full(len(x), seen.shape[1], np.int32) if visible is None else visible
            read = self._ops.dense_attention(self._query(normed), keys, read, visible, self._sizes.head_width)
        return self._out(self._ops.multiply(self._gate(normed), read), residual=x)


class CompressorLayer:
    def __init__(self, ops: Ops, weights: Checkpoint, index: int, sizes: Sizes) -> None:
        width, inner_width, slot_count = sizes.width, sizes.inner_width, sizes.slot_count
        at = f"layers.{index}.attention."
        self._width = width
        self._initial_context = weights.take(at + "initial_context", slot_count, width).floats()
        self._slot_offsets = weights.take(at + "compressor_query_pos", slot_count, width).floats()
        self._summary_norm = rms_norm(ops, weights, at + "norm_compressor_q", width)
        self._member_norm = rms_norm(ops, weights, at + "norm_compressor_kv", width)
        self._reader_norm = rms_norm(ops, weights, at + "norm_decompressor_q", width)
        self._context_norm = rms_norm(ops, weights, at + "norm_decompressor_kv", width)
        self._peer_norm = rms_norm(ops, weights, at + "norm_mha_encoder", width)
        self._compressor = GatedAttention(ops, weights, at + "mha_compressor.", sizes)
        self._decompressor = GatedAttention(ops, weights, at + "mha_decompressor.", sizes, sees_one=slot_count == 1)
        self._encoder = GatedAttention(ops, weights, at + "mha_encoder.", sizes)

        at = f"layers.{index}.ffn."
        both = weights.take(at + "ffn.linear1.weight", 2 * inner_width, width)
        gate = both.derived("gate", (inner_width, width), lambda rows: rows[:inner_width])
        up = both.derived("up", (inner_width, width), lambda rows: rows[inner_width:])
        down = weights.take(at + "ffn.linear2.weight", width, inner_width)
        self._mlp_norm = rms_norm(ops, weights, at + "norm", width)
        self._expand = ops.gated_linear(gate, up, "silu", weights.vector(at + "ffn.linear1.bias", 2 * inner_width))
        self._shrink = ops.linear(down, bias=weights.vector(at + "ffn.linear2.bias", width))

    def __call__(self, inputs: list[Tensor], levels: list[Level], states: list[LayerState]) -> list[Tensor]:
        """Takes and gives the tokens' vectors and then each level's queries. It replaces entries of `states`."""
        x, *queries = inputs
        outputs = self._mix(x, queries, levels, states, depth=0)
        joined = np.concatenate(outputs)
        joined = self._shrink(self._expand(self._mlp_norm(joined)), residual=joined)
        return np.split(joined, np.cumsum([len(output) for output in outputs[:-1]], dtype=int))

    def _mix(
        self, x: Tensor, queries: list[Tensor], levels: list[Level], states: list[LayerState], depth: int
    ) -> list[Tensor]:
        level = levels[depth]
        routes = level.routes
        kept = [states[row].get(depth) or self._fresh(level.streams) for row in level.rows]
        raw_entries = np.concatenate([*(k.raw_entries for k in kept), self._compressor.remember(self._member_norm(x))])
        contexts = np.concatenate([k.contexts for k in kept])

        handed_on = []
        if len(routes.members):
            last_inputs = routes.members[:, -1] - (len(raw_entries) - len(x))
            asking = (queries[depth][routes.inherited] if queries else x[last_inputs]) + self._slot_offsets[
                routes.slots
            ]
            summaries = self._compressor(asking, self._summary_norm(asking), raw_entries, routes.members)
            summaries, *from_above = self._mix(summaries, queries, levels, states, depth + 1)
            contexts = np.concatenate([contexts, self._decompressor.remember(self._context_norm(summaries))])
            # Stream by stream, since the order of NumPy's own sum depends on the shape.
            handed_on = [reduce(np.add, summaries[level.by_stream]) / np.float32(level.streams), *from_above]

        x = self._decompressor(x, self._reader_norm(x), contexts, routes.read)
        normed = self._peer_norm(x)
        entries = np.concatenate([*(k.entries for k in kept), self._encoder.remember(normed)])
        for row, unfinished, latest in zip(level.rows, level.kept_entries, level.kept_contexts, strict=True):
            states[row][depth] = Kept(raw_entries[unfinished], entries[unfinished], contexts[latest])
        return [self._encoder(x, normed, entries, routes.peers, routes.visible), *handed_on]

    def _fresh(self, streams: int) -> Kept:
        nothing = np.empty((0, 2 * self._width), np.float32)
        return Kept(nothing, nothing, np.tile(self._first_contexts, (streams, 1)))

    @cached_property
    def _first_contexts(self) -> Tensor:
        return self._decompressor.remember(self._context_norm(self._initial_context))
