"""Runs consecutive layers of a transformer on a step's tokens: one flat list, with no padding."""

from array import array
from typing import NamedTuple

import numpy as np

from promptmill.models.architectures.base import Transformer
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import PAGE_TOKENS, Indices, Ops, Placement, Tensor
from promptmill.worker.engine.job import Chunk

# The part of the KV cache that is made ready at start-up: about what a first batch of short prompts fills.
_READY_CACHE_BYTES = 320 * 2**20
_READY_CACHE_PAGES = 1024


class FlatStep(NamedTuple):
    token_ids: Indices
    placement: Placement
    logit_rows: Indices  # the tokens that need logits


def flatten(chunks: list[Chunk]) -> FlatStep:
    token_ids: list[int] = []
    positions: list[int] = []
    tables: list[int] = []
    logit_rows: list[int] = []
    pages = array("i")
    for chunk in chunks:
        tokens = chunk.sequence.token_ids[chunk.start : chunk.end] + chunk.draft_ids
        token_ids += tokens
        positions += range(chunk.start, chunk.start + len(tokens))
        tables += [len(pages)] * len(tokens)
        logit_rows += range(len(token_ids) - chunk.logit_count, len(token_ids))
        pages += chunk.sequence.pages
    placement = Placement(np.array(positions, np.int32), np.array(tables, np.int32), np.frombuffer(pages, np.int32))
    return FlatStep(np.array(token_ids, np.int32), placement, np.array(logit_rows, np.int32))


class LayerStack:
    """All of a model's layers, or one stage's. The embedding goes with the first, and the output head with the last."""

    def __init__(self, model: Transformer, ops: Ops, layers: range, kv_memory: int) -> None:
        self._ops = ops
        self._width = model.width
        self._share_of_layers = len(layers) / model.layer_count
        self._embed = model.embedding(ops) if layers.start == 0 else None
        self._layers = [model.layer(ops, index) for index in layers]
        self._head = model.head(ops) if layers.stop == model.layer_count else None
        if len(layers) == model.layer_count:
            model.weights.require_all_taken()

        self.pages = kv_memory // ops.page_bytes
        if self.pages == 0:
            raise ModelError(
                f"PROMPTMILL_KV_MEMORY is too small: one page of {PAGE_TOKENS} tokens takes {ops.page_bytes} bytes."
            )
        self.context_tokens = min(model.context_tokens, self.pages * PAGE_TOKENS)
        ops.prepare(self.pages, self.context_tokens)

    def compile(self, most_tokens: int) -> None:
        """Call it before the first step."""
        most_pages = int(_READY_CACHE_BYTES * self._share_of_layers / self._ops.page_bytes)
        self._ops.touch_pages(min(_READY_CACHE_PAGES, most_pages))
        self._compiled_layers = self._ops.compile(self._through_layers, self._width, most_tokens)
        if self._head is not None:
            self._compiled_head = self._ops.compile(self._head, self._width, most_tokens)

    def begin(self, step: FlatStep) -> Tensor:
        assert self._embed is not None
        return self.advance(self._embed(step.token_ids, step.placement.positions), step.placement)

    def advance(self, hidden: Tensor, placement: Placement) -> Tensor:
        return self._compiled_layers(hidden, placement)

    def logits(self, hidden: Tensor, rows: Indices) -> Tensor:
        return self._compiled_head(hidden[rows]) if len(rows) else hidden[:0]

    def _through_layers(self, x: Tensor) -> Tensor:
        for layer in self._layers:
            x = layer(x)
        return x
