"""How long a run will take, from a timed trial of a random sample of its rows."""

import math
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from promptmill.models.ops.interface import PAGE_TOKENS
from promptmill.pipeline.forecast import PROMPT_TOKEN_COST

# A fresh worker is up to a third slower while it touches its KV pages for the first time, so the start sets no pace.
_WARM_UP_SHARE = 0.4
_REPEAT_TOKENS = PAGE_TOKENS / 2  # only the full pages of a repeated prompt are shared


class TrialRow(NamedTuple):
    prompt_tokens: int
    cached_tokens: int
    generated_tokens: int
    max_tokens: int
    was_stopped: bool  # by the end of the trial, so it would have been longer
    is_repeat: bool  # an earlier row had the same prompt
    first_token_s: float  # since the trial began
    ended_s: float

    def work_before(self, time_s: float) -> float:
        """In generated tokens, or their worth."""
        if time_s < self.first_token_s:
            return 0
        share = 1 if time_s >= self.ended_s else (time_s - self.first_token_s) / (self.ended_s - self.first_token_s)
        return PROMPT_TOKEN_COST * (self.prompt_tokens - self.cached_tokens) + share * self.generated_tokens


class Work(NamedTuple):
    """Of the whole run."""

    answers: int
    prompts: int  # distinct ones
    tokens_per_prompt: float


class Forecast(NamedTuple):
    generated_tokens: int
    seconds: float


def forecast(trial: Sequence[TrialRow], work: Work) -> Forecast:
    """`trial` holds the rows that generated something."""
    shared_tokens = fmean([row.cached_tokens for row in trial if not row.is_repeat] or [0])
    first_tokens = max(1, work.tokens_per_prompt - shared_tokens)
    repeats = [row.prompt_tokens - row.cached_tokens for row in trial if row.is_repeat]
    repeat_tokens = fmean(repeats) if repeats else min(first_tokens, _REPEAT_TOKENS)
    computed = work.prompts * first_tokens + (work.answers - work.prompts) * repeat_tokens
    generated = work.answers * mean_length(trial)
    return Forecast(math.ceil(generated), _seconds_for(generated + PROMPT_TOKEN_COST * computed, trial))


def _seconds_for(work: float, trial: Sequence[TrialRow]) -> float:
    trial_s = max(row.ended_s for row in trial)
    warm_s = _WARM_UP_SHARE * trial_s
    early, whole = (sum(row.work_before(time_s) for row in trial) for time_s in (warm_s, trial_s))
    if work <= whole:
        return trial_s * work / whole
    return trial_s + (work - whole) * (trial_s - warm_s) / (whole - early)


def mean_length(trial: Sequence[TrialRow]) -> float:
    """By Kaplan-Meier. A plain mean of the finished rows would be too low, since the short ones finish first."""
    mean, still_going, length = 0.0, 1.0, 0
    rows = sorted(trial, key=lambda row: (row.generated_tokens, row.was_stopped))
    for index, row in enumerate(rows):
        mean += still_going * (row.generated_tokens - length)
        length = row.generated_tokens
        if not row.was_stopped:
            still_going *= 1 - 1 / (len(rows) - index)
    return mean + still_going * max(0, rows[-1].max_tokens - length)
