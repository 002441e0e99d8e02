"""Turns a step's chunks into picked tokens."""

from abc import ABC, abstractmethod
from typing import Protocol

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.architectures.base import Transformer
from promptmill.models.ops.interface import Ops, Tensor
from promptmill.worker.engine.job import Chunk
from promptmill.worker.engine.layer_stack import LayerStack, flatten
from promptmill.worker.engine.memory.pages import PagePool
from promptmill.worker.engine.sampling import Picks, SamplingPlan, pick
from promptmill.worker.engine.scheduler import Memory, most_step_tokens


class Runner(Protocol):
    ops: Ops
    context_tokens: int
    takes_drafts: bool
    depth: int  # how many steps may be in flight: started, and not yet finished

    @property
    def memory(self) -> Memory: ...

    def start(self, chunks: list[Chunk], plan: SamplingPlan) -> None:
        """Steps run in the order in which they start, so each may build on the pages of those before it."""

    def finish(self) -> Picks:
        """Waits for the oldest step in flight."""

    def check(self) -> None:
        """Raises if no step could run now."""

    def close(self) -> None: ...


class LocalRunner(ABC):
    """A runner whose logits are in this process."""

    context_tokens: int
    memory: Memory
    depth = 1
    takes_drafts = False  # a recurrent state cannot be wound back to before a rejected draft

    def __init__(self, ops: Ops, vocab_size: int) -> None:
        """`vocab_size` is the tokenizer's: the model's logits beyond it are padding."""
        self.ops = ops
        self._vocab_size = vocab_size

    @abstractmethod
    def forward(self, chunks: list[Chunk]) -> Tensor:
        """The logits that the chunks ask for, padding included. The next call may overwrite them."""

    def logits(self, chunks: list[Chunk]) -> Tensor:
        return self.forward(chunks)[:, : self._vocab_size]

    def start(self, chunks: list[Chunk], plan: SamplingPlan) -> None:
        logits = self.logits(chunks)
        self._picks = pick(self.ops, logits, plan) if plan.draws else Picks([], {}, {})

    def finish(self) -> Picks:
        return self._picks

    def check(self) -> None:
        return

    def close(self) -> None:
        return


class TransformerRunner(LocalRunner):
    memory: PagePool

    def __init__(self, model: Transformer, ops: Ops, vocab_size: int, settings: EngineSettings) -> None:
        super().__init__(ops, vocab_size)
        self._stack = LayerStack(model, ops, range(model.layer_count), settings.kv_memory)
        self._stack.compile(most_step_tokens(settings.max_batch, settings.speculate))
        self.memory = self._stack.memory
        self.context_tokens = capped_context(model, ops, self.memory)
        self.takes_drafts = not ops.cache.states.slot_bytes

    def forward(self, chunks: list[Chunk]) -> Tensor:
        return self._stack.logits(self._stack.begin(flatten(chunks, self.memory)))


def capped_context(model: Transformer, ops: Ops, memory: PagePool) -> int:
    context_tokens = memory.most_tokens(model.context_tokens)
    if context_tokens < model.context_tokens:
        ops.notices.append(
            f"The context is capped at {context_tokens} of the model's {model.context_tokens} tokens, "
            "which is what PROMPTMILL_KV_MEMORY holds."
        )
    return context_tokens
