"""A logistic regression on an encoder's vectors. scikit-learn takes a second to import, so that waits for a fit."""

import warnings
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import shown
from promptmill.pipeline.learning.examples import Example

Vectors = NDArray[np.floating[Any]]  # a row for each text, of length 1
Matrix = NDArray[np.float64]

USUAL_FREEDOM = 10.0  # scikit-learn's C: the higher, the closer the fit follows its answers
MODEL_WEIGHT = 0.25  # of a model's answer, beside a known one
_LIKELY_LABELS = 3  # of a model's probabilities, those that are taught
_LEAST_PROBABILITY = 0.02
_WEIGHT_STEP = 2.0**-12
_NEVER = -1e4  # the bias of a label that has no answers


class Learner(NamedTuple):
    labels: list[str]
    weights: Matrix  # [labels, dimensions]
    biases: Matrix

    @classmethod
    def rounded(cls, labels: list[str], weights: Vectors, biases: Vectors) -> Self:
        """To values that a file holds exactly."""
        on_steps = (np.round(array / _WEIGHT_STEP) * _WEIGHT_STEP for array in (weights, biases))
        return cls(labels, *(array.astype(np.float32).astype(np.float64) for array in on_steps))

    def scores(self, vectors: Vectors) -> Matrix:
        """Rounded weights times 16-bit vectors add up exactly, so neither the order nor the other rows matter."""
        return vectors.astype(np.float16).astype(np.float64) @ self.weights.T + self.biases

    def probabilities(self, vectors: Vectors) -> Matrix:
        return softmax(self.scores(vectors))

    def in_order(self, labels: list[str]) -> "Learner":
        order = list(map(self.labels.index, labels))
        return Learner(labels, self.weights[order], self.biases[order])

    def sharpened(self, sharpness: float) -> Self:
        return self.rounded(self.labels, self.weights * sharpness, self.biases * sharpness)


class Lessons(NamedTuple):
    """Examples as a fit takes them. One with several likely labels makes a lesson for each."""

    examples: NDArray[np.intp]
    labels: NDArray[np.intp]
    weights: Matrix

    @classmethod
    def of(cls, labels: list[str], examples: Sequence[Example], model_weight: float = MODEL_WEIGHT) -> Self:
        numbers = {label: number for number, label in enumerate(labels)}
        model_weight = model_weight if any(example.by == "known" for example in examples) else 1
        found: list[tuple[int, int, float]] = []
        for index, example in enumerate(examples):
            shares = {numbers[example.label]: 1.0}
            if own := example.probabilities:
                first, *others = sorted(range(len(labels)), key=own.__getitem__, reverse=True)[:_LIKELY_LABELS]
                shares = {first: own[first]} | {n: own[n] for n in others if own[n] >= _LEAST_PROBABILITY}
            weight = (model_weight if example.by == "model" else 1) / sum(shares.values())
            found += [(index, number, share * weight) for number, share in shares.items()]
        table = np.array(found).reshape(-1, 3)
        return cls(table[:, 0].astype(np.intp), table[:, 1].astype(np.intp), table[:, 2])

    def only(self, is_kept: NDArray[np.bool_]) -> "Lessons":
        """`is_kept` is by example."""
        kept = is_kept[self.examples]
        return Lessons(self.examples[kept], self.labels[kept], self.weights[kept])


def fit(labels: list[str], examples: Sequence[Example], vectors: Vectors) -> Learner | None:
    """One quick fit, for choosing rows. Its confidence is not calibrated. None until two labels have been seen."""
    lessons = Lessons.of(labels, examples)
    return regress(labels, lessons, vectors, USUAL_FREEDOM) if len(set(lessons.labels)) > 1 else None


def is_teachable(examples: Sequence[Example]) -> bool:
    return len({example.label for example in examples}) > 1


def too_few_labels(examples: Sequence[Example], *remarks: str) -> RequestError:
    found = f"Every answer is {shown(examples[0].label)}" if examples else "No row has an answer"
    cause = f"{found}, and a learner needs answers with at least two labels."
    return RequestError(" ".join([cause, *remarks]), code="too_few_labels")


def regress(labels: list[str], lessons: Lessons, vectors: Vectors, freedom: float) -> Learner:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    use_one_thread()
    weights, biases = np.zeros((len(labels), vectors.shape[1])), np.full(len(labels), _NEVER)
    taught = np.unique(lessons.labels)
    biases[taught] = 0
    if len(taught) > 1:
        # Some encoders put all texts close together. Once they are spread alike, one penalty suits every encoder.
        points = vectors[lessons.examples].astype(np.float16).astype(np.float32)
        points -= (centre := points.mean(axis=0))
        points /= (spread := max(0.02, float(np.linalg.norm(points)) / len(points) ** 0.5))
        warnings.filterwarnings("ignore", category=ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes is greater")
        found = LogisticRegression(C=freedom).fit(points, lessons.labels, lessons.weights)
        rows = taught[-len(found.coef_) :]  # of two labels, only the second has weights
        weights[rows] = found.coef_ / spread
        biases[rows] = found.intercept_ - weights[rows] @ centre
    return Learner.rounded(labels, weights, biases)


def softmax(scores: Matrix) -> Matrix:
    weights: Matrix = np.exp(scores - scores.max(axis=1, keepdims=True))
    weights /= weights.sum(axis=1, keepdims=True)
    return weights


def use_one_thread() -> None:
    """Sums then have one order, and the workers keep their cores. It is never undone: another fit may be under way."""
    _thread_pools().limit(limits=1)


@cache
def _thread_pools() -> Any:
    import sklearn.cluster  # noqa: F401 - only the libraries that are loaded can be found
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


def unit(vectors: Vectors) -> Vectors:
    """In 16 bits. NumPy's own sum has one order on every CPU, unlike a product in BLAS."""
    wide = vectors.astype(np.float64)
    wide /= np.maximum(np.sqrt(np.square(wide).sum(axis=-1, keepdims=True)), 1e-30)
    return wide.astype(np.float16)
