"""Log-probabilities, as the model gives them: before penalties, constraints and the temperature."""

from typing import NamedTuple

import numpy as np

from promptmill.core.outcomes import LOWEST_LOGPROB, TokenLogprob, TopLogprob
from promptmill.models.ops.interface import Tensor
from promptmill.models.vocabulary import Vocabulary


class Report(NamedTuple):
    logprob: float
    top: list[tuple[int, float]]  # the likeliest tokens, likeliest first


def report_on(logprobs: Tensor, token_id: int, top_count: int) -> Report:
    top_count = min(top_count, len(logprobs))
    top = _likeliest(logprobs, top_count) if top_count else []
    own, *values = as_reported(logprobs[[token_id, *top]])
    return Report(own, sorted(zip(top, values, strict=True), key=lambda pair: (-pair[1], pair[0])))


def _likeliest(logprobs: Tensor, count: int) -> list[int]:
    """Of equals, the lowest ids. Which ones `argpartition` takes depends on the CPU."""
    near = np.flatnonzero(~(logprobs < np.partition(logprobs, -count)[-count]))
    token_ids: list[int] = near[np.argsort(-logprobs[near], kind="stable")[:count]].tolist()
    return token_ids


def as_reported(logprobs: Tensor) -> list[float]:
    finite: list[float] = np.fmin(np.fmax(logprobs, LOWEST_LOGPROB), 0).tolist()
    return finite


def describe(vocabulary: Vocabulary, token_id: int, report: Report) -> TokenLogprob:
    top = [_entry(vocabulary, *pair) for pair in report.top]
    return {**_entry(vocabulary, token_id, report.logprob), "top_logprobs": top}


def _entry(vocabulary: Vocabulary, token_id: int, logprob: float) -> TopLogprob:
    data = vocabulary.token_bytes(token_id)
    return {"token": data.decode(errors="backslashreplace"), "bytes": list(data), "logprob": logprob}
