"""Certifies how often the labels agree with a model's, from a fresh random sample that a frozen learner never saw."""

import math
from collections.abc import Iterable

RISK = 0.05  # that the agreement is lower than certified
_EXPECTED_DISAGREEMENTS = 50  # in a sample, at the certified rate. With fewer, the model must take more rows.


def sample_size(agreement: float) -> int:
    return round(_EXPECTED_DISAGREEMENTS / (1 - agreement))


def allowed_disagreements(rows: int, agreement: float) -> int:
    """The most that are unlikely at any lower agreement. It is -1 if the sample is too small even for none."""
    from scipy.stats import binom

    return int((binom.cdf(range(rows + 1), rows, 1 - agreement) <= RISK).sum()) - 1


def confidence_cut(sample: Iterable[tuple[float, bool]], agreement: float) -> float:
    """Rows whose confidence is no higher go to the model. The sample has a confidence, and whether the model agreed."""
    rows = list(sample)
    if (allowed := allowed_disagreements(len(rows), agreement)) < 0:
        return math.inf
    disagreements = sorted((confidence for confidence, agrees in rows if not agrees), reverse=True)
    return disagreements[allowed] if allowed < len(disagreements) else 0.0
