"""How well decisions agree with known answers."""

import math
from collections import Counter
from typing import Any

from typing_extensions import TypedDict

from promptmill.core.decisions import Decision

_Z = 1.96  # margins hold with 95% confidence
_CONFIDENCE_BINS = 10
_LISTED_CONFUSIONS = 10


class Accuracy(TypedDict):
    accuracy: float
    margin: float  # to the farther end of Wilson's interval
    calibration_error: float  # how far confidence is from accuracy, on average over ten bins of confidence
    mean_absolute_error: float | None  # of the expected score, on a scale


class LabelAccuracy(TypedDict):
    known_rows: int
    precision: float | None  # None if no known row got the label
    recall: float | None


class Confusion(TypedDict):
    known: str
    given: str
    rows: int


class Scorecard:
    def __init__(self, labels: list[str], is_scale: bool, state: dict[str, Any] | None = None) -> None:
        self.known, self._given, self._right = Counter[str](), Counter[str](), Counter[str]()
        self._labels, self._is_scale, self._pairs = labels, is_scale, Counter[tuple[str, str]]()
        self._overconfidence = list(state["overconfidence"]) if state else [0.0] * _CONFIDENCE_BINS
        self._distance: float = state["distance"] if state else 0.0
        for known, given, rows in state["pairs"] if state else ():
            self._count(known, given, rows)

    def state(self) -> dict[str, Any]:
        pairs = [[*pair, rows] for pair, rows in self._pairs.items()]
        return {"pairs": pairs, "overconfidence": list(self._overconfidence), "distance": self._distance}

    def add(self, decision: Decision, known: str) -> None:
        given, confidence = decision.label, decision.confidence
        self._count(known, given, 1)
        own_bin = min(int(confidence * _CONFIDENCE_BINS), _CONFIDENCE_BINS - 1)
        self._overconfidence[own_bin] += confidence - (given == known)
        if self._is_scale:
            self._distance += abs(decision.expected_score - float(known))

    def _count(self, known: str, given: str, rows: int) -> None:
        self._pairs[known, given] += rows
        self.known[known] += rows
        self._given[given] += rows
        self._right[known] += rows * (given == known)

    def accuracy(self) -> Accuracy:
        rows = self.known.total()
        share = self._right.total() / rows
        return {
            "accuracy": share,
            "margin": margin(share, rows),
            "calibration_error": sum(map(abs, self._overconfidence)) / rows,
            "mean_absolute_error": self._distance / rows if self._is_scale else None,
        }

    def by_label(self) -> dict[str, LabelAccuracy]:
        return {
            label: {
                "known_rows": self.known[label],
                "precision": self._right[label] / self._given[label] if self._given[label] else None,
                "recall": self._right[label] / self.known[label] if self.known[label] else None,
            }
            for label in self._labels
        }

    def confusions(self) -> list[Confusion]:
        worst = [entry for entry in self._pairs.most_common() if len({*entry[0]}) > 1][:_LISTED_CONFUSIONS]
        return [{"known": known, "given": given, "rows": rows} for (known, given), rows in worst]


def margin(share: float, rows: int) -> float:
    return max(abs(end - share) for end in interval(share, rows))


def interval(share: float, rows: int) -> tuple[float, float]:
    """Unlike the usual formula, Wilson's does not claim certainty when every row is right."""
    pull = _Z**2 / rows
    centre = (share + pull / 2) / (1 + pull)
    reach = math.sqrt(pull * (share * (1 - share) + pull / 4)) / (1 + pull)
    return max(0.0, centre - reach), min(1.0, centre + reach)
