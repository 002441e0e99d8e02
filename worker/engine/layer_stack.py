"""Runs consecutive layers of a transformer on a step's tokens: one flat list, with no padding."""

from array import array
from typing import NamedTuple

import numpy as np

from promptmill.models.architectures.base import Transformer, embedded_width
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import PAGE_TOKENS, Indices, Ops, Placement, Tensor
from promptmill.worker.engine.job import Chunk
from promptmill.worker.engine.memory.pages import READY_BYTES, PagePool

_MOST_READY_PAGES = 1024


class FlatStep(NamedTuple):
    token_ids: Indices
    placement: Placement
    logit_rows: Indices  # the tokens that need logits


def flatten(chunks: list[Chunk], memory: PagePool) -> FlatStep:
    token_ids: list[int] = []
    logit_rows: list[int] = []
    positions, tables, is_long, runs, copies = (array("i") for _ in range(5))
    pages, window_pages, page_count = array("i"), array("i"), 0
    for chunk in chunks:
        held, offset = memory.held[chunk.sequence], len(token_ids) - chunk.start
        tokens = chunk.sequence.token_ids[chunk.start : chunk.end] + chunk.draft_ids
        token_ids += tokens
        positions.extend(range(chunk.start, chunk.start + len(tokens)))
        tables.extend([page_count] * len(tokens))
        is_long.extend([held.is_long] * len(tokens))
        logit_rows += range(len(token_ids) - chunk.logit_count, len(token_ids))
        own_pages = positions[-1] // PAGE_TOKENS + 1
        page_count += own_pages
        for table in held.tables:
            (window_pages if table.window_tokens else pages).extend(table.slots[:own_pages])
        while held.runs:
            first, end, source, target = held.runs.pop(0)
            runs.extend((offset + first, offset + end, source, target))
        while held.copies:
            copies.extend(held.copies.pop())
    placement = Placement(
        np.asarray(positions),
        np.asarray(tables),
        np.asarray(pages),
        np.asarray(window_pages),
        np.asarray(is_long),
        np.asarray(runs).reshape(-1, 4),
        np.asarray(copies).reshape(-1, 3),
    )
    return FlatStep(np.array(token_ids, np.int32), placement, np.array(logit_rows, np.int32))


class LayerStack:
    """All of a model's layers, or one stage's. The embedding goes with the first, and the output head with the last."""

    def __init__(self, model: Transformer, ops: Ops, layers: range, kv_memory: int) -> None:
        self._ops = ops
        self._width = model.width
        # Stages number their pages alike, which they could not if each had its own mix of layers to free pages in.
        ops.cache.separates_windows = len(layers) == model.layer_count
        self._share_of_layers = len(layers) / model.layer_count
        self._embed = model.embedding(ops) if layers.start == 0 else None
        self._layers = [model.layer(ops, index) for index in layers]
        self._head = model.head(ops) if layers.stop == model.layer_count else None
        if len(layers) == model.layer_count:
            model.weights.require_all_taken()

        self.pages = kv_memory // ops.page_bytes
        self.memory = PagePool(ops, self.pages)
        self.context_tokens = self.memory.most_tokens(model.context_tokens)
        if self.context_tokens == 0:
            raise ModelError(
                f"PROMPTMILL_KV_MEMORY is too small: the shortest text takes {self.memory.bytes_for(1)} bytes."
            )
        ops.prepare(self.pages, self.context_tokens)

    def compile(self, most_tokens: int) -> None:
        """Call it before the first step."""
        most_pages = int(READY_BYTES * self._share_of_layers / self._ops.page_bytes)
        self._ops.touch_pages(min(_MOST_READY_PAGES, most_pages))
        input_width = embedded_width(self._embed) if self._embed else self._width
        self._compiled_layers = self._ops.compile(self._through_layers, input_width, most_tokens)
        if self._head is not None:
            self._compiled_head = self._ops.compile(self._head, self._width, most_tokens)

    def begin(self, step: FlatStep) -> Tensor:
        assert self._embed is not None
        return self.advance(self._embed(step.token_ids, step.placement.positions), step.placement, step.logit_rows)

    def advance(self, hidden: Tensor, placement: Placement, logit_rows: Indices) -> Tensor:
        """After the model's last layer, only the rows that need logits are left."""
        for arena, source, target in placement.copies:
            self._ops.cache.arenas[arena].copy(source, target)
        return self._compiled_layers(hidden, placement, None if self._head is None else logit_rows)

    def logits(self, hidden: Tensor) -> Tensor:
        return self._compiled_head(hidden) if len(hidden) else hidden

    def _through_layers(self, x: Tensor) -> Tensor:
        for layer in self._layers:
            x = layer(x)
        return x
