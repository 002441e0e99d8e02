"""What is reported of a learner."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from typing_extensions import TypedDict

from promptmill.core.decisions import Decision
from promptmill.core.validation import shown
from promptmill.pipeline.labels.accuracy import Accuracy, Confusion, LabelAccuracy, Scorecard
from promptmill.pipeline.labels.report import Baseline
from promptmill.pipeline.learning.examples import Example
from promptmill.pipeline.learning.learner import Matrix

ENOUGH_ANSWERS = 5  # for a label
_LISTED = 8


class Measure(Accuracy):
    rows: int  # each with another text
    baseline: Baseline
    by_label: dict[str, LabelAccuracy]
    confusions: list[Confusion]
    pairs: list[list[str | int]]  # a known label, the learner's, and their rows


class Point(TypedDict):
    answers: int
    accuracy: float
    margin: float


class Doubt(TypedDict):
    key: str
    place: str
    known: str
    likelier: str
    confidence: float


class Figures(TypedDict):
    known_answers: int
    model_answers: int
    answers_by_label: dict[str, int]
    accuracy: Measure | None  # against known answers
    agreement: Measure | None  # with the model's
    growth: list[Point]  # of the accuracy, or else of the agreement
    doubted: list[Doubt]
    warnings: list[str]


def measure(labels: list[str], probabilities: Matrix, known: list[str], is_scale: bool) -> Measure:
    card = Scorecard(labels, is_scale)
    for own, label in zip(probabilities, known, strict=True):
        card.add(Decision(labels, own.tolist(), 1), label)
    [(commonest, its_rows)] = card.known.most_common(1)
    return {
        **card.accuracy(),
        "rows": len(known),
        "baseline": {"label": commonest, "accuracy": its_rows / len(known)},
        "by_label": card.by_label(),
        "confusions": card.confusions(),
        "pairs": card.state()["pairs"],
    }


def answer_warnings(figures: Figures, examples: Sequence[Example], is_scale: bool) -> Iterator[str]:
    counts, accuracy = figures["answers_by_label"], figures["accuracy"]
    if unseen := [shown(label) for label, answers in counts.items() if not answers]:
        yield f"No answer has the {'score' if is_scale else 'label'} {listed(unseen)}, so the learner never gives it."
    if rare := [f"{shown(label)} ({answers})" for label, answers in counts.items() if 0 < answers < ENOUGH_ANSWERS]:
        yield f"These have too few answers to be learned well: {listed(rare)}."
    if conflicts := list(_contradictions(examples)):
        yield f"Known answers to the same text contradict each other: {listed(conflicts, '; ')}."
    if accuracy is None and figures["agreement"]:
        yield "Nobody has checked these labels: agreement with the model is not accuracy. Known answers measure that."
    elif accuracy is None:
        yield "No accuracy was measured, since no known answer is to a row that was drawn at random."
    elif accuracy["accuracy"] <= (baseline := accuracy["baseline"])["accuracy"] < 1:
        yield f"Always answering {shown(baseline['label'])} would do as well. Try more answers, or another encoder."


def listed(items: Iterable[str], between: str = ", ") -> str:
    every = list(items)
    return between.join(every[:_LISTED]) + (f" and {len(every) - _LISTED:,} more" if len(every) > _LISTED else "")


def _contradictions(examples: Sequence[Example]) -> Iterator[str]:
    places = defaultdict[str, dict[str, str]](dict)
    for example in examples:
        if example.by == "known":
            places[example.key].setdefault(example.label, example.place)
    for own in places.values():
        if len(own) > 1:
            yield " but ".join(f"{shown(label)} ({place})" if place else shown(label) for label, place in own.items())
