"""How well a judge tells apart rows whose answers are known, and for yes or no where its threshold lies."""

import math
from collections import defaultdict
from itertools import pairwise, product
from statistics import fmean
from typing import NamedTuple

import numpy as np
from typing_extensions import TypedDict

from promptmill.core.decisions import Decision
from promptmill.pipeline.labels.calibration import Correction
from promptmill.pipeline.labels.labeller import Kind, shortened

_MOST_LOG_ODDS = 100.0  # a label that was ruled out must not put the threshold at infinity


class Tested(NamedTuple):
    known: str
    label_logprobs: list[float]


class Score(TypedDict):
    known: str
    given: str | float  # before any calibration


class TrialReport(TypedDict):
    accuracy: float  # the mean of each known label's; on a scale, the share of pairs that are in the right order
    threshold: float | None  # the model's own probability of yes that now counts as 0.5
    scores: list[Score]


def trial_of(kind: Kind, labels: list[str], tested: list[Tested]) -> tuple[TrialReport, Correction | None]:
    known, decisions = [own.known for own in tested], [Decision.of(labels, own.label_logprobs) for own in tested]
    threshold = correction = None
    given: list[str] | list[float]
    if kind == "yes_no":
        accuracy, cut = _best_cut(known, [_log_odds(*own.label_logprobs) for own in tested])
        given = [decision.probabilities[0] for decision in decisions]
        threshold, correction = 1 / (1 + math.exp(-cut)), Correction(1, np.array([-cut, 0]))
    elif kind == "scale":
        given = [decision.expected_score for decision in decisions]
        pairs = product(zip(map(int, known), given, strict=True), repeat=2)
        accuracy = fmean(low < high for (lower, low), (higher, high) in pairs if lower < higher)
    else:
        accuracy = _accuracy(known, given := [decision.label for decision in decisions])
    scores = [Score(known=label, given=shortened(own)) for label, own in zip(known, given, strict=True)]
    return {"accuracy": shortened(accuracy), "threshold": shortened(threshold), "scores": scores}, correction


def _log_odds(yes: float, no: float) -> float:
    return max(-_MOST_LOG_ODDS, min(_MOST_LOG_ODDS, yes - no))


def _best_cut(known: list[str], log_odds: list[float]) -> tuple[float, float]:
    """Its accuracy and its place: the middle of the widest gap among those that do best."""

    def accuracy_at(cut: float) -> float:
        return round(_accuracy(known, ["yes" if own > cut else "no" for own in log_odds]), 9)

    cuts = [((low + high) / 2, high - low) for low, high in pairwise(sorted(set(log_odds)))] or [(log_odds[0], 0)]
    accuracy, _, cut = max((accuracy_at(cut), gap, cut) for cut, gap in cuts)
    return accuracy, cut


def _accuracy(known: list[str], given: list[str]) -> float:
    """Each label counts alike, so a judge gains nothing by always giving the commonest."""
    hits = defaultdict[str, list[bool]](list)
    for label, own in zip(known, given, strict=True):
        hits[label].append(own == label)
    return fmean(map(fmean, hits.values()))
