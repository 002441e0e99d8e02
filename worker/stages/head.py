"""The first member of a pipeline: an engine whose runner holds only the first layers."""

import time
from functools import partial

from promptmill.core.settings import Settings
from promptmill.worker.engine.engine import LanguageEngine
from promptmill.worker.engine.job import Chunk
from promptmill.worker.engine.layer_stack import flatten
from promptmill.worker.engine.loading import open_model
from promptmill.worker.engine.memory.pages import PagePool
from promptmill.worker.engine.runner import capped_context
from promptmill.worker.engine.sampling import Picks, SamplingPlan
from promptmill.worker.engine.scheduler import most_step_tokens
from promptmill.worker.stages.address import Address
from promptmill.worker.stages.errors import PipelineBroken
from promptmill.worker.stages.meeting import Meeting, Terms
from promptmill.worker.stages.member import Loaded, Member, load_member, require_fit
from promptmill.worker.stages.messages import StepMessage, decode_picks, encode_step, pack_plan
from promptmill.worker.stages.ring import Ring


def load_head(settings: Settings, layers: str | None, address: Address) -> LanguageEngine:
    """Returns once the pipeline has formed. The engine's methods raise PipelineBroken when it falls apart."""
    model, text = open_model(settings)
    most_tokens = most_step_tokens(settings.max_batch, settings.speculate)
    meeting = Meeting(address, Terms(most_step_tokens=most_tokens, vocab_size=text.vocabulary.size))
    own = load_member(model, layers or f"1/{settings.stages}", settings, is_head=True)
    own.stack.compile(most_tokens)
    members, ring = meeting.gather(own.member, settings.stages, partial(require_fit, model=own.model))
    _report_for_all(own, members)
    return LanguageEngine(HeadRunner(own, members, ring, settings.stall_timeout_s), text, model.source, settings)


def _report_for_all(own: Loaded, members: list[Member]) -> None:
    """The engine describes itself by its ops, and here that has to cover the other stages too."""
    own.ops.notices += own.model.notices
    own.ops.notices += [f"From {stage}: {notice}" for stage in members[1:] for notice in stage.notices]
    if len({member.kernel for member in members}) > 1:
        own.ops.kernel = "+".join(member.kernel for member in members)


class HeadRunner:
    """It hands out page numbers for all: each stage keeps its own layers' part of the same pages."""

    takes_drafts = True

    def __init__(self, own: Loaded, members: list[Member], ring: Ring, stall_timeout_s: float) -> None:
        self.ops = own.ops
        self.memory = PagePool(own.ops, min(member.pages for member in members))
        self.context_tokens = capped_context(own.model, own.ops, self.memory)
        self.depth = len(members)
        self._stack = own.stack
        self._ring = ring
        self._stall_timeout_s = stall_timeout_s
        self._due_at: float | None = None

    def start(self, chunks: list[Chunk], plan: SamplingPlan) -> None:
        self._start_clock()
        step = flatten(chunks, self.memory)
        hidden = self._stack.begin(step)
        self._ring.send(encode_step(StepMessage(hidden, step.placement, step.logit_rows, pack_plan(plan))))

    def finish(self) -> Picks:
        message = self._ring.receive(self._start_clock() - time.monotonic())
        self._due_at = None
        if message is None:
            raise PipelineBroken(f"a step took over {self._stall_timeout_s:g} s")
        return decode_picks(message)

    def check(self) -> None:
        self._ring.check()

    def close(self) -> None:
        self._ring.close()

    def _start_clock(self) -> float:
        """The head's own work counts too, so that this limit is met before the one that ends a stalled worker."""
        self._due_at = self._due_at or time.monotonic() + self._stall_timeout_s
        return self._due_at
