"""The best learner that some answers give, and how good it is. No row is scored by a fit that saw it, or a copy."""

import zlib
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from promptmill.pipeline.labels.accuracy import margin
from promptmill.pipeline.learning.examples import Example, Teacher
from promptmill.pipeline.learning.figures import (
    ENOUGH_ANSWERS,
    Doubt,
    Figures,
    Measure,
    Point,
    answer_warnings,
    measure,
)
from promptmill.pipeline.learning.learner import (
    MODEL_WEIGHT,
    USUAL_FREEDOM,
    Learner,
    Lessons,
    Matrix,
    Vectors,
    is_teachable,
    regress,
    softmax,
    too_few_labels,
)

Mask = NDArray[np.bool_]

_FOLDS = 20  # a fit that lacks more of the answers is noticeably worse than the final one
_LARGE_FIT_CELLS = 100_000  # answers times labels. Beyond it there are five folds, since a fifth then matters little.
_FREEDOMS = (USUAL_FREEDOM, 1.0, 100.0)
_LOW_MODEL_WEIGHT = 0.01  # for a model that is often wrong
_FEWEST_TO_CALIBRATE = 50
_SHARPNESSES = np.geomspace(1 / 8, 16, 57)
_SHARES_OF_GROWTH = (1 / 8, 1 / 4, 1 / 2)
_DOUBTED_BELOW, _DOUBTED_IF_SURE, _LISTED_DOUBTS = 0.05, 0.8, 20
_UNLIKE_BY_CHANCE, _UNLIKE_SHARE = 3, 0.01


class Study(NamedTuple):
    learner: Learner  # with calibrated confidence
    figures: Figures


def study(labels: list[str], examples: Sequence[Example], vectors: Vectors, *, is_scale: bool = False) -> Study:
    """`vectors` has a row for each example. Raises RequestError."""
    if not is_teachable(examples):
        raise too_few_labels(examples)
    order = sorted(range(len(examples)), key=lambda index: examples[index][:4])  # as a sorted file changes nothing
    course = _Course(labels, [examples[index] for index in order], vectors[order].astype(np.float16))
    lessons, freedom = course.best_settings()
    is_large = len(examples) * len(labels) > _LARGE_FIT_CELLS
    scores = course.held_out_scores(lessons, freedom, 5 if is_large else _FOLDS)
    sharpness, _ = _best_sharpness(scores[course.calibrating], course.answers[course.calibrating])
    probabilities = softmax(scores * sharpness)
    accuracy, agreement = (course.measure(probabilities, by, is_scale) for by in ("known", "model"))
    growth = course.growth(lessons, freedom, accuracy or agreement)
    counts = Counter(example.label for example in course.examples)
    figures: Figures = {
        "known_answers": int(course.is_known.sum()),
        "model_answers": int((~course.is_known).sum()),
        "answers_by_label": {label: counts[label] for label in labels},
        "accuracy": accuracy,
        "agreement": agreement,
        "growth": growth,
        "doubted": course.doubts(probabilities),
        "warnings": [],
    }
    figures["warnings"] += answer_warnings(figures, course.examples, is_scale)
    return Study(regress(labels, lessons, course.vectors, freedom).sharpened(sharpness), figures)


def are_unlike(some: Vectors, others: Vectors) -> bool:
    """Whether their means are further apart than those of two random samples, as in the top of a sorted file."""
    if min(len(some), len(others)) < 20:
        return False
    variance = float(others.var(axis=0, dtype=np.float32).sum())
    distance = float(np.square(some.mean(axis=0, dtype=np.float32) - others.mean(axis=0, dtype=np.float32)).sum())
    return distance > variance * (_UNLIKE_BY_CHANCE * (1 / len(some) + 1 / len(others)) + _UNLIKE_SHARE)


class _Course:
    def __init__(self, labels: list[str], examples: list[Example], vectors: Vectors) -> None:
        self.labels, self.examples, self.vectors = labels, examples, vectors
        numbers = {label: number for number, label in enumerate(labels)}
        self.answers = np.array([numbers[example.label] for example in examples])
        self.is_known = np.array([example.by == "known" for example in examples])
        # By vector, so that texts which the encoder cannot tell apart are copies too.
        digests = [zlib.crc32(vector.tobytes()) for vector in vectors]
        self._texts = np.unique(digests, return_inverse=True)[1]
        self._trusted = self.is_known if self.is_known.sum() >= _FEWEST_TO_CALIBRATE else np.ones_like(self.is_known)
        self._measuring = {by: self._once_each(by) for by in ("known", "model")}
        enough = (mask for mask in self._measuring.values() if (mask & self._trusted).sum() >= _FEWEST_TO_CALIBRATE)
        self.calibrating = next(enough, self._trusted)

    def best_settings(self) -> tuple[Lessons, float]:
        """Noisy answers call for a stiffer fit, and a poor model's for less weight."""
        lessons = Lessons.of(self.labels, self.examples, MODEL_WEIGHT)
        losses = {freedom: self._loss(lessons, freedom) for freedom in _FREEDOMS}
        freedom = min(losses, key=losses.__getitem__)
        if not (self._trusted.all() or self.is_known.all()):
            lighter = Lessons.of(self.labels, self.examples, _LOW_MODEL_WEIGHT)
            if self._loss(lighter, freedom) < losses[freedom]:
                return lighter, freedom
        return lessons, freedom

    def held_out_scores(self, lessons: Lessons, freedom: float, folds: int) -> Matrix:
        scores = np.zeros((len(self.examples), len(self.labels)))
        for fold in range(min(folds, self._texts.max() + 1)):
            left_out = self._texts % folds == fold
            scores[left_out] = self._fit(lessons, freedom, ~left_out).scores(self.vectors[left_out])
        return scores

    def measure(self, probabilities: Matrix, by: Teacher, is_scale: bool) -> Measure | None:
        rows = np.flatnonzero(self._measuring[by])
        known = [self.examples[row].label for row in rows]
        return measure(self.labels, probabilities[rows], known, is_scale) if known else None

    def growth(self, lessons: Lessons, freedom: float, final: Measure | None) -> list[Point]:
        """What a part of the answers would have given."""
        if final is None:
            return []
        points: list[Point] = []
        measuring = self._measuring["known" if self._measuring["known"].any() else "model"]
        for share in _SHARES_OF_GROWTH:
            taught = self._texts < share * (self._texts.max() + 1)
            if rows := int((scored := measuring & ~taught).sum()):
                given = self._fit(lessons, freedom, taught).scores(self.vectors[scored]).argmax(axis=1)
                points.append(_point(int(taught.sum()), float((given == self.answers[scored]).mean()), rows))
        return [*points, _point(len(self.examples), final["accuracy"], final["rows"])]

    def doubts(self, probabilities: Matrix) -> list[Doubt]:
        """Not of a label with few answers, which the learner hardly knows."""
        own, likeliest = probabilities[np.arange(len(self.answers)), self.answers], probabilities.argmax(axis=1)
        confidence = probabilities.max(axis=1)
        is_learned = np.bincount(self.answers)[self.answers] > 2 * ENOUGH_ANSWERS
        is_doubted = self.is_known & is_learned & (own < _DOUBTED_BELOW) & (confidence > _DOUBTED_IF_SURE)
        return [
            {
                "key": self.examples[index].key,
                "place": self.examples[index].place,
                "known": self.examples[index].label,
                "likelier": self.labels[likeliest[index]],
                "confidence": float(confidence[index]),
            }
            for index in sorted(np.flatnonzero(is_doubted), key=lambda index: own[index])[:_LISTED_DOUBTS]
        ]

    def _once_each(self, by: str) -> Mask:
        """Copies tell no more than one of them does, and would make the margin too narrow."""
        rows = np.flatnonzero([example.measures and example.by == by for example in self.examples])
        mask = np.zeros(len(self.examples), bool)
        mask[rows[np.unique(self._texts[rows], return_index=True)[1]]] = True
        return mask

    def _loss(self, lessons: Lessons, freedom: float) -> float:
        scores = self.held_out_scores(lessons, freedom, 3)
        return _best_sharpness(scores[self._trusted], self.answers[self._trusted])[1]

    def _fit(self, lessons: Lessons, freedom: float, taught: Mask) -> Learner:
        return regress(self.labels, lessons.only(taught), self.vectors, freedom)


def _point(answers: int, accuracy: float, rows: int) -> Point:
    return {"answers": answers, "accuracy": accuracy, "margin": margin(accuracy, rows)}


def _best_sharpness(scores: Matrix, answers: NDArray[np.intp]) -> tuple[float, float]:
    """With its loss. Some doubt is added to each answer, so that a few that are all right do not claim certainty."""
    rows, doubt = np.arange(len(answers)), 1 / (len(answers) + 2)
    runners_up = np.argsort(scores, axis=1)[:, -2]

    def loss(sharpness: float) -> float:
        logprobs = np.log(softmax(scores * sharpness) + 1e-9)
        return float(-((1 - doubt) * logprobs[rows, answers] + doubt * logprobs[rows, runners_up]).mean())

    least, sharpness = min((loss(sharpness), float(sharpness)) for sharpness in _SHARPNESSES)
    return sharpness, least
