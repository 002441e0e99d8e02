"""Labels as a request lists them, and what their stored weights say."""

import math
import re
from collections.abc import Sequence
from typing import Annotated, NamedTuple, Self

from pydantic import AfterValidator

from promptmill.core.fields import MAX_LABELS, Text
from promptmill.core.portable_math import exp

YES_NO = ["yes", "no"]
_NOT_CHOSEN = -1e6  # far below any log-probability that is measured
_SCALE = re.compile(r"\s*(-?[0-9]{1,6})\s*(?:-|\u2013|\.\.|to)\s*(-?[0-9]{1,6})\s*")


def scale_labels(scale: str) -> list[str]:
    """The whole numbers of a scale such as 1-5. Raises ValueError."""
    match = _SCALE.fullmatch(scale)
    if not match or int(match[1]) >= int(match[2]):
        raise ValueError("must be two whole numbers, the lower one first, such as 1-5")
    levels = range(int(match[1]), int(match[2]) + 1)
    if len(levels) > MAX_LABELS:
        raise ValueError(f"has {len(levels):,} levels; the limit is {MAX_LABELS:,}")
    return [str(level) for level in levels]


def _is_scale(scale: str) -> str:
    labels = scale_labels(scale)
    return f"{labels[0]}-{labels[-1]}"


Scale = Annotated[Text, AfterValidator(_is_scale)]


def bare_label(number: int, labels: int) -> list[float]:
    """The weights of a hosted model that names a label and gives no probabilities."""
    return [0.0 if own == number else _NOT_CHOSEN for own in range(labels)]


def is_bare_label(label_logprobs: Sequence[float]) -> bool:
    """Then the probabilities of 1 and 0 that follow from them are no confidence."""
    return _NOT_CHOSEN in label_logprobs


class Decision(NamedTuple):
    labels: Sequence[str]
    probabilities: Sequence[float]  # they sum to 1
    mass: float  # how likely the model was to begin its answer with any label at all

    @classmethod
    def of(cls, labels: Sequence[str], label_logprobs: Sequence[float]) -> Self:
        peak = max(label_logprobs)
        weights = [exp(logprob - peak) for logprob in label_logprobs]
        total = math.fsum(weights)
        return cls(labels, [weight / total for weight in weights], min(1.0, total * exp(peak)))

    @property
    def confidence(self) -> float:
        return max(self.probabilities)

    @property
    def label(self) -> str:
        """The likeliest, and the first of them in a tie."""
        return self.labels[self.probabilities.index(self.confidence)]

    @property
    def expected_score(self) -> float:
        """For labels that are numbers."""
        return math.fsum(float(label) * share for label, share in zip(self.labels, self.probabilities, strict=True))
