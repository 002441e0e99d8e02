"""Removes a model's bias between labels. Memory does not grow with the number of rows."""

import random
import zlib
from collections.abc import Iterable
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

FOLDS = 10
MOST_FITTED_CELLS = 500_000  # known rows times labels. Beyond it, the fit takes an even sample of the known rows.
_LOWEST_LOGPROB = -200.0  # so that one row with a token that was ruled out does not decide a label's mean
_MOST_NEWTON_STEPS = 50
_TOLERANCE = 1e-9
_DECIMALS = 6  # coarser than the last bits of a solve, which vary with the number of threads


class Correction(NamedTuple):
    sharpness: float
    offsets: Vector

    def apply(self, label_logprobs: list[float]) -> list[float]:
        """The corrected probabilities."""
        corrected: list[float] = np.exp(_log_softmax(self.sharpness * _shares(label_logprobs) + self.offsets)).tolist()
        return corrected


class Calibration:
    """Subtracts each label's mean log-probability. Known rows move the correction on from there, as far as they can.

    With few of them it stays near the mean, since a label that they happen to lack must not be ruled out.
    """

    def __init__(self, label_count: int, rows: Iterable[tuple[list[float], int | None]]) -> None:
        """Each row has its raw weights, and the number of its right label if that is known."""
        most_rows = MOST_FITTED_CELLS // label_count
        shares, answers = np.empty((most_rows, label_count)), np.empty(most_rows, np.intp)
        folds = np.empty(most_rows, np.intp)
        total, chance = np.zeros(label_count), random.Random(0)
        self.rows = known = 0
        for label_logprobs, answer in rows:
            total += (own := _shares(label_logprobs))
            self.rows += 1
            if answer is not None:
                place = known if known < most_rows else int(chance.random() * (known + 1))
                if place < most_rows:
                    shares[place], answers[place], folds[place] = own, answer, _fold(label_logprobs)
                known += 1
        self.fitted_rows = min(known, most_rows)
        self._mean = total / max(1, self.rows)
        self._shares, self._answers, self._folds = (array[: self.fitted_rows] for array in (shares, answers, folds))
        self._without = cache(self._fit_without)

    @property
    def correction(self) -> Correction:
        return self._without(None)

    def held_out(self, label_logprobs: list[float]) -> Correction:
        """A correction that has not seen this row's answer."""
        return self._without(_fold(label_logprobs))

    def _fit_without(self, fold: int | None) -> Correction:
        kept = self._folds != (FOLDS if fold is None else fold)
        return _fit(self._shares[kept] - self._mean, self._mean, self._answers[kept])


def _fold(label_logprobs: list[float]) -> int:
    """By content, so that copies of a row are never on both sides."""
    return zlib.crc32(np.array(label_logprobs, "<f8").tobytes()) % FOLDS


def _shares(label_logprobs: list[float]) -> Vector:
    return np.maximum(_log_softmax(np.array(label_logprobs)), _LOWEST_LOGPROB)


def _log_softmax(scores: Vector) -> Vector:
    shifted = scores - scores.max(axis=-1, keepdims=True)
    result: Vector = shifted - np.log(np.exp(shifted).sum(axis=-1, keepdims=True))
    return result


def _fit(centred: Vector, mean: Vector, answers: NDArray[np.intp]) -> Correction:
    """Logistic regression by Newton's method, with a standard normal prior on each parameter.

    A label's score is (1 + a) * its centred log-probability + b * its mean + its own offset. So `b` gives back the
    part of the model's leaning that was right, as in a file where one label really is the commonest.
    """
    features = np.stack([centred, np.broadcast_to(mean - mean.mean(), centred.shape)])
    rows = np.arange(len(answers))

    def logprobs_at(parameters: Vector) -> Vector:
        return _log_softmax(centred + np.tensordot(parameters[:2], features, 1) + parameters[2:])

    def loss_at(parameters: Vector) -> float:
        return float(parameters @ parameters / 2 - logprobs_at(parameters)[rows, answers].sum())

    parameters = np.zeros(2 + len(mean))
    for _ in range(_MOST_NEWTON_STEPS if len(answers) else 0):
        gradient, hessian = _derivatives(np.exp(logprobs_at(parameters)), features, answers)
        step = np.linalg.solve(hessian + np.eye(len(parameters)), gradient + parameters)
        loss = loss_at(parameters)
        while (gain := loss - loss_at(parameters - step)) < -_TOLERANCE:
            step /= 2
        parameters -= step
        if gain < _TOLERANCE:
            break
    a, b, *offsets = parameters.round(_DECIMALS).tolist()
    return Correction(1 + a, b * (mean - mean.mean()) + offsets - (1 + a) * mean)


def _derivatives(probabilities: Vector, features: Vector, answers: NDArray[np.intp]) -> tuple[Vector, Vector]:
    """The gradient and Hessian of the negative log-likelihood: first by the features' weights, then by the offsets."""
    errors = probabilities.copy()
    errors[np.arange(len(answers)), answers] -= 1
    gradient = np.concatenate([(features * errors).sum(axis=(1, 2)), errors.sum(axis=0)])
    deviations = features - (features * probabilities).sum(axis=2, keepdims=True)
    weighted = deviations * probabilities
    by_features, mixed = np.tensordot(weighted, deviations, ((1, 2), (1, 2))), weighted.sum(axis=1)
    by_offsets = np.diag(probabilities.sum(axis=0)) - probabilities.T @ probabilities
    return gradient, np.block([[by_features, mixed], [mixed.T, by_offsets]])
