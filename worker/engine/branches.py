"""Runs a label tree: each stretch of it is a short sequence that goes on from where another ended.

A branch finds what came before it in the memory's cache, like any sequence. So none holds memory while it waits, and
if the cache has lost something, it is only computed again.
"""

from collections import Counter, deque
from collections.abc import Iterable
from dataclasses import dataclass, field

from promptmill.models.ops.interface import PAGE_TOKENS
from promptmill.worker.engine.answers.decisions.answer import WeighedAnswer
from promptmill.worker.engine.answers.decisions.tree import Stretch
from promptmill.worker.engine.job import ActiveJob, Chunk, Sequence
from promptmill.worker.engine.memory.states import common_length
from promptmill.worker.engine.sampling import Picks, SamplingPlan
from promptmill.worker.engine.scheduler import Scheduler

_MOST_AT_ONCE = 256  # for one job, since each has a copy of the prompt's tokens
_COMPARED_PROMPTS = 8  # enough that they do not all go on alike after the instruction by chance
_STEM = Stretch(None, [], asked=[[]], first_edges=[0], is_forked=True)  # what several prompts begin with


class Branch(Sequence):
    def __init__(self, trunk: Sequence, stretch: Stretch) -> None:
        """`trunk` is the sequence whose answer is being weighed."""
        token_ids = trunk.token_ids[: trunk.fork_at] if stretch is _STEM else trunk.token_ids + stretch.token_ids
        super().__init__(trunk.job, trunk.choice, token_ids, trunk.answer, trunk.sampler, None)
        assert isinstance(trunk.answer, WeighedAnswer)
        self.weighed = trunk.answer
        self.trunk = trunk
        self.stretch = stretch
        self.page_keys = trunk.page_keys.copy()
        self.first_asking = len(self.token_ids) - len(stretch.asked)
        self.answered = 0
        self.fork_at = 0 if stretch is _STEM else self.first_asking if stretch.parent else trunk.fork_at
        self.is_forked = stretch.is_forked

    @property
    def first_unread(self) -> int:
        return self.first_asking + self.answered

    def plan(self, chunk: Chunk, plan: SamplingPlan) -> None:
        for position in range(self.first_unread, chunk.end):
            self.weighed.ask(plan, self.stretch.asked[position - self.first_asking])

    def read(self, chunk: Chunk, picks: Picks, first_pick: int) -> None:
        for pick in range(first_pick, first_pick + chunk.logit_count):
            picks.require_token(pick)
            self.weighed.record(self.stretch.first_edges[self.answered], picks, pick)
            self.answered += 1


@dataclass
class _Work:
    """One job's."""

    pending: deque[tuple[Sequence, Stretch]] = field(default_factory=deque)
    scheduled: dict[Branch, None] = field(default_factory=dict)
    left_in_round: Counter[Sequence] = field(default_factory=Counter)


class _Opening:
    """What the latest prompts all begin with: in a labelling run, the instruction.

    It is run once, ahead of them, so that the rows of one step all find its last, partial page in the cache.
    """

    def __init__(self) -> None:
        self.token_ids: list[int] = []
        self._last_prompt: list[int] = []
        self._common_lengths: deque[int] = deque(maxlen=_COMPARED_PROMPTS)

    def follow(self, prompt: list[int]) -> bool:
        """Whether the opening has changed."""
        self._common_lengths.append(common_length(prompt[:-1], self._last_prompt))
        self._last_prompt, old, self.token_ids = prompt, self.token_ids, prompt[: min(self._common_lengths)]
        return self.token_ids != old


class Branches:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._work: dict[ActiveJob, _Work] = {}
        self._opening = _Opening()

    def add(self, job: ActiveJob) -> None:
        """Schedules a new job's sequences, or what stands in for those that are weighed."""
        first = job.sequences[0]
        needs_stem = first.fork_at > 0
        if not needs_stem and _is_weighed_at_once(first):
            needs_stem = self._opening.follow(first.token_ids) and len(self._opening.token_ids) % PAGE_TOKENS > 0
            for sequence in job.sequences:
                sequence.fork_at = len(self._opening.token_ids)
        if needs_stem:
            self._start(first, [_STEM])
        else:
            for sequence in job.sequences:
                self._begin(sequence)

    def weigh(self, trunk: Sequence) -> None:
        """The sequence has run up to where its answer begins."""
        trunk.fork_at, trunk.is_forked = min(trunk.computed, len(trunk.token_ids) - 1), True
        self._scheduler.remove(trunk)
        self._start_at_root(trunk)

    def end(self, branch: Branch) -> None:
        """The branch has all its logits. After the last one, the trunk's answer is complete."""
        work, trunk = self._work[branch.job], branch.trunk
        self._scheduler.remove(branch)
        del work.scheduled[branch]
        work.left_in_round[trunk] -= 1
        if branch.stretch is _STEM:
            for sequence in reversed(branch.job.sequences):
                sequence.page_keys = branch.page_keys.copy()
                self._begin(sequence)
        elif not work.left_in_round[trunk]:
            if branch.stretch.parent is None:
                trunk.page_keys = branch.page_keys  # so that the prompt is hashed once
            if stretches := branch.weighed.weighing.next_round():
                self._start(trunk, stretches)
            else:
                branch.weighed.conclude()
        self._top_up(work)

    def drop(self, job: ActiveJob) -> None:
        for branch in self._work.pop(job, _Work()).scheduled:
            self._scheduler.remove(branch)

    def _begin(self, sequence: Sequence) -> None:
        if _is_weighed_at_once(sequence):
            self._start_at_root(sequence)
        else:
            self._scheduler.add(sequence)

    def _start_at_root(self, trunk: Sequence) -> None:
        assert isinstance(trunk.answer, WeighedAnswer)
        self._start(trunk, [trunk.answer.weighing.tree.root])

    def _start(self, trunk: Sequence, stretches: Iterable[Stretch]) -> None:
        work = self._work.setdefault(trunk.job, _Work())
        for stretch in stretches:
            work.pending.append((trunk, stretch))
            work.left_in_round[trunk] += 1
        self._top_up(work)

    def _top_up(self, work: _Work) -> None:
        """A job that has begun goes before those that have not, while what it builds on is still in the cache."""
        while work.pending and len(work.scheduled) < _MOST_AT_ONCE:
            branch = Branch(*work.pending.pop())
            work.scheduled[branch] = None
            self._scheduler.add(branch, first=branch.job.started_at is not None)


def _is_weighed_at_once(sequence: Sequence) -> bool:
    return isinstance(sequence.writing, WeighedAnswer) and sequence.job.prompt_logprobs is None
