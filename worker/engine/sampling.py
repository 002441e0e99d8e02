"""Picks a token from each row of logits. The plan is plain data, so it can travel to where the logits are."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from promptmill.core.outcomes import RequestError
from promptmill.models.ops.interface import DRAW, Ops, Tensor
from promptmill.worker.engine.logprobs import Report, as_reported, report_on

NO_MASK = NO_TOKEN = -1
_LARGEST = np.finfo(np.float32).max
Draw = tuple[int, int, int, float, float, float, int, int]  # the fields of DRAW
_GREEDY: Draw = (0, 0, 0, 0, 1, 0, NO_MASK, NO_TOKEN)


class Edit(NamedTuple):
    """Moves these tokens' logits down by the factor `repetition`, whatever their sign, and then adds `offsets`."""

    token_ids: NDArray[np.intp]
    offsets: NDArray[np.float32] | float = 0
    repetition: float = 1


class Wanted(NamedTuple):
    top_count: int
    token_id: int = NO_TOKEN  # by default, the one that is picked


@dataclass
class SamplingPlan:
    """Rows of logits are numbered as their draws are."""

    draws: list[Draw] = field(default_factory=list)
    edits: list[tuple[int, Edit]] = field(default_factory=list)
    masks: list[bytes] = field(default_factory=list)
    wanted: dict[int, Wanted] = field(default_factory=dict)
    asked: dict[int, list[int]] = field(default_factory=dict)  # tokens whose log-probabilities are needed

    def stacked_masks(self) -> NDArray[np.uint32]:
        """Each covers the vocabulary, and a grammar's may have a spare word."""
        size = min(map(len, self.masks), default=0)
        return np.frombuffer(b"".join(mask[:size] for mask in self.masks), np.uint32).reshape(
            len(self.masks), size // 4
        )

    def add_known(self, token_id: int, top_count: int) -> None:
        """For a row whose next token is in the prompt, and of which only log-probabilities are wanted."""
        self.wanted[len(self.draws)] = Wanted(top_count, token_id)
        self.draws.append(_GREEDY)

    def add_asked(self, token_ids: list[int], top_count: int | None) -> None:
        """For a row after which several tokens are weighed. With `top_count` it also gets a report."""
        self.asked[len(self.draws)] = token_ids
        if top_count is not None:
            self.wanted[len(self.draws)] = Wanted(top_count)
        self.draws.append(_GREEDY)


class Picks(NamedTuple):
    token_ids: list[int]  # NO_TOKEN where no logit was finite
    reports: dict[int, Report]
    asked: dict[int, list[float]]

    def require_token(self, row: int) -> int:
        if self.token_ids[row] == NO_TOKEN:
            raise RequestError("No token can be picked: every logit is NaN or ruled out.", code="no_finite_logit")
        return self.token_ids[row]


def pick(ops: Ops, logits: Tensor, plan: SamplingPlan) -> Picks:
    """Changes `logits`."""
    with np.errstate(all="ignore"):  # a row of NaNs fails alone, by its NO_TOKEN
        logprobs = {row: logits[row] - ops.log_normalizer(logits[row]) for row in plan.wanted}
        asked = {
            row: as_reported(logits[row, ids] - ops.log_normalizer(logits[row])) for row, ids in plan.asked.items()
        }
        for row, (token_ids, offsets, repetition) in plan.edits:
            values = logits[row].take(token_ids)
            if repetition != 1:
                values = np.minimum(np.where(values > 0, values / repetition, values * repetition), _LARGEST)
            logits[row].put(token_ids, values + offsets)
    draws = np.array(plan.draws, DRAW)
    ops.sample(logits, draws, plan.stacked_masks())
    token_ids = draws["token"].tolist()
    reports = {
        row: report_on(logprobs[row], token_ids[row] if known == NO_TOKEN else known, top_count)
        for row, (top_count, known) in plan.wanted.items()
    }
    return Picks(token_ids, reports, asked)
