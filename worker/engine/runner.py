"""Runs the model on a step's tokens: one flat list, with no padding."""

from abc import ABC, abstractmethod
from array import array
from typing import NamedTuple, Protocol

import numpy as np

from promptmill.jobs.engine_settings import EngineSettings
from promptmill.models.architectures.base import Transformer
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import PAGE_TOKENS, Indices, Ops, Placement, Tensor
from promptmill.worker.engine.job import Chunk
from promptmill.worker.engine.pages import PagePool
from promptmill.worker.engine.sampling import Picks, SamplingPlan, pick
from promptmill.worker.engine.scheduler import Memory, most_step_tokens

_IDLE_CACHE_BYTES = 256 * 2**20  # of pages that are kept only in case their prefix comes again


class Runner(Protocol):
    ops: Ops
    context_tokens: int

    @property
    def memory(self) -> Memory: ...

    def run(self, chunks: list[Chunk], plan: SamplingPlan) -> Picks: ...


class LocalRunner(ABC):
    """A runner whose logits are in this process."""

    context_tokens: int
    memory: Memory

    def __init__(self, ops: Ops, vocab_size: int) -> None:
        """`vocab_size` is the tokenizer's: the model's logits beyond it are padding."""
        self.ops = ops
        self._vocab_size = vocab_size

    @abstractmethod
    def forward(self, chunks: list[Chunk]) -> Tensor:
        """The logits that the chunks ask for, padding included. The next call may overwrite them."""

    def logits(self, chunks: list[Chunk]) -> Tensor:
        return self.forward(chunks)[:, : self._vocab_size]

    def run(self, chunks: list[Chunk], plan: SamplingPlan) -> Picks:
        logits = self.logits(chunks)
        return pick(self.ops, logits, plan) if plan.draws else Picks([], {})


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
        tokens = chunk.row.token_ids[chunk.start : chunk.end] + chunk.draft_ids
        token_ids += tokens
        positions += range(chunk.start, chunk.start + len(tokens))
        tables += [len(pages)] * len(tokens)
        logit_rows += range(len(token_ids) - chunk.logit_count, len(token_ids))
        pages += chunk.row.pages
    placement = Placement(np.array(positions, np.int32), np.array(tables, np.int32), np.frombuffer(pages, np.int32))
    return FlatStep(np.array(token_ids, np.int32), placement, np.array(logit_rows, np.int32))


class TransformerRunner(LocalRunner):
    def __init__(self, model: Transformer, ops: Ops, vocab_size: int, settings: EngineSettings) -> None:
        super().__init__(ops, vocab_size)
        self._embed = model.embedding(ops)
        layers = [model.layer(ops, index) for index in range(model.layer_count)]
        head = model.head(ops)
        model.weights.require_all_taken()

        pages = settings.kv_memory // ops.page_bytes
        if pages == 0:
            raise ModelError(
                f"--kv-memory is too small: one page of {PAGE_TOKENS} tokens takes {ops.page_bytes} bytes."
            )
        self.context_tokens = min(model.context_tokens, pages * PAGE_TOKENS)
        if self.context_tokens < model.context_tokens:
            ops.notices.append(
                f"The context is capped at {self.context_tokens} of the model's {model.context_tokens} tokens, "
                "which is what --kv-memory holds."
            )
        self.memory = PagePool(pages, _IDLE_CACHE_BYTES // ops.page_bytes)
        ops.prepare(pages, self.context_tokens)

        def body(x: Tensor) -> Tensor:
            for layer in layers:
                x = layer(x)
            return x

        most_tokens = most_step_tokens(settings.max_batch, settings.speculate)
        self._body = ops.compile(body, model.width, most_tokens)
        self._head = ops.compile(head, model.width, most_tokens)

    def forward(self, chunks: list[Chunk]) -> Tensor:
        step = flatten(chunks)
        hidden = self._body(self._embed(step.token_ids, step.placement.positions), step.placement)
        return self._head(hidden[step.logit_rows]) if len(step.logit_rows) else hidden[:0]
