"""Log-probabilities, as the model gives them: before penalties, constraints and the temperature."""

from typing import NamedTuple

import numpy as np

from promptmill.jobs.core.outcomes import Rival, TokenLogprob
from promptmill.models.ops.interface import Tensor
from promptmill.models.vocabulary import Vocabulary

_LOWEST = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


class Report(NamedTuple):
    logprob: float
    rivals: list[tuple[int, float]]  # the likeliest tokens, likeliest first


def report_on(logprobs: Tensor, token_id: int, rival_count: int) -> Report:
    rival_count = min(rival_count, len(logprobs))
    rivals = np.argpartition(logprobs, -rival_count)[-rival_count:].tolist() if rival_count else []
    own, *values = np.fmin(np.fmax(logprobs[[token_id, *rivals]], _LOWEST), 0).tolist()
    return Report(own, sorted(zip(rivals, values, strict=True), key=lambda rival: (-rival[1], rival[0])))


def describe(vocabulary: Vocabulary, token_id: int, report: Report) -> TokenLogprob:
    rivals = [_entry(vocabulary, *rival) for rival in report.rivals]
    return {**_entry(vocabulary, token_id, report.logprob), "top_logprobs": rivals}


def _entry(vocabulary: Vocabulary, token_id: int, logprob: float) -> Rival:
    data = vocabulary.token_bytes(token_id)
    return {"token": data.decode(errors="backslashreplace"), "bytes": list(data), "logprob": logprob}
