"""Runs a model that keeps a state of its own for each sequence: a recurrent one, or one that the user brings."""

from bisect import bisect_right

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.architectures.base import Feed, Stateful
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Ops, Tensor
from promptmill.worker.engine.job import Chunk
from promptmill.worker.engine.memory.states import PAGE_BYTES, StatePool
from promptmill.worker.engine.runner import LocalRunner


class StatefulRunner(LocalRunner):
    memory: StatePool

    def __init__(self, model: Stateful, ops: Ops, vocab_size: int, settings: EngineSettings) -> None:
        super().__init__(ops, vocab_size)
        self._advance = model.build(ops)
        ops.prepare()
        self.memory = StatePool(settings.kv_memory // PAGE_BYTES, model)
        lengths = range(1, model.context_tokens + 1)
        self.context_tokens = bisect_right(lengths, self.memory.total, key=self.memory.pages_for)
        if self.context_tokens == 0:
            raise ModelError(
                f"PROMPTMILL_KV_MEMORY is too small: a sequence's state takes {model.state_bytes(1)} bytes."
            )
        if self.context_tokens < model.context_tokens:
            ops.notices.append(
                f"The context is capped at {self.context_tokens} tokens, which is what PROMPTMILL_KV_MEMORY holds."
            )

    def forward(self, chunks: list[Chunk]) -> Tensor:
        if leading := [part for chunk in chunks if (part := self._part_to_keep(chunk))]:
            self._run(leading)
        return self._run(chunks)

    def _part_to_keep(self, chunk: Chunk) -> Chunk | None:
        """The start of the chunk, if other sequences may want the state after it."""
        last_end = chunk.end - max(chunk.logit_count, 1)
        ends = [end for end in self.memory.held[chunk.sequence].keep_at if chunk.start < end <= last_end]
        return Chunk(chunk.sequence, chunk.start, min(ends), []) if ends else None

    def _run(self, chunks: list[Chunk]) -> Tensor:
        feeds = []
        for chunk in chunks:
            held = self.memory.held[chunk.sequence]
            feeds.append(Feed(held.state, chunk.sequence.token_ids[held.tokens : chunk.end], chunk.logit_count))
        states, logits = self._advance(feeds)
        for chunk, state in zip(chunks, states, strict=True):
            self.memory.advanced(chunk.sequence, state, chunk.end)
        return logits
