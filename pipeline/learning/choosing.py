"""Which rows to ask about next. Only a sample of the table is looked at, so a large one takes no longer."""

import warnings
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from promptmill.pipeline.learning.learner import Learner, Vectors, use_one_thread

Drawn = Literal["chosen", "random"]

CANDIDATES = 20_000
RANDOM_EVERY = 5  # one row in five
_UNSURE_PER_CHOICE = 3  # the least sure rows are often alike, so a choice is spread over this many times as many
_MOST_CENTRES = 1000
_FEWEST_TO_CLUSTER = 4000
_ROWS_AT_ONCE = 2048
_FOR_CANDIDATES, _FOR_MEASURING, _FOR_A_CERTIFICATE = range(3)  # each has a shuffle of its own


class Choice(NamedTuple):
    row: int
    drawn: Drawn


class Pool:
    """A table's rows, by their keys. A row without a text has the key ''."""

    def __init__(self, keys: Sequence[str], seed: int = 0) -> None:
        self.keys, self._seed = keys, seed
        self.candidates = list(islice(self._distinct(_FOR_CANDIDATES, ()), CANDIDATES))

    def choose(
        self,
        count: int,
        vectors_of: Callable[[list[int]], Vectors],
        answered: Collection[str] = (),
        learner: Learner | None = None,
    ) -> list[Choice]:
        """No two have the same text. Every fifth is random, so the first few of them can measure too.

        `vectors_of` is only asked about `candidates`.
        """
        random_rows = self.random_rows(count // RANDOM_EVERY, answered)
        taken = {*answered, *(self.keys[row] for row in random_rows)}
        rows = [row for row in self.candidates if self.keys[row] not in taken]
        if (wanted := count - len(random_rows)) < len(rows):
            if learner:
                rows = _least_sure(rows, vectors_of, learner)[: _UNSURE_PER_CHOICE * wanted]
            else:
                rows = rows[: max(_FEWEST_TO_CLUSTER, _UNSURE_PER_CHOICE * wanted)]
            rows = [rows[index] for index in _spread(vectors_of(rows), wanted, self._seed)]
        elif len(self.candidates) == CANDIDATES:  # they are used up
            random_rows = self.random_rows(count - len(rows), {*answered, *(self.keys[row] for row in rows)})
        choices = [Choice(row, "chosen") for row in rows]
        for number, row in enumerate(random_rows, 1):
            choices.insert(number * RANDOM_EVERY - 1, Choice(row, "random"))
        return choices

    def random_rows(self, count: int, answered: Collection[str]) -> list[int]:
        """Each is drawn evenly from the rows whose text has no answer by then."""
        return list(islice(self._distinct(_FOR_MEASURING, answered), count))

    def fresh_sample(self, count: int, left_out: Collection[str]) -> list[int]:
        """Copies are drawn like any other row."""
        return list(islice(self._shuffled(_FOR_A_CERTIFICATE, left_out), count))

    def _distinct(self, purpose: int, left_out: Collection[str]) -> Iterator[int]:
        seen = set(left_out)
        for row in self._shuffled(purpose, seen):
            seen.add(self.keys[row])
            yield row

    def _shuffled(self, purpose: int, left_out: Collection[str]) -> Iterator[int]:
        order = np.random.default_rng([self._seed % 2**64, purpose]).permutation(len(self.keys))
        return (row for row in map(int, order) if (key := self.keys[row]) and key not in left_out)


def _least_sure(rows: list[int], vectors_of: Callable[[list[int]], Vectors], learner: Learner) -> list[int]:
    """By the margin between the two likeliest labels."""
    margins = []
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        ranked = np.sort(learner.probabilities(vectors_of(rows[start : start + _ROWS_AT_ONCE])), axis=1)
        margins.append(ranked[:, -1] - ranked[:, -2])
    return [rows[index] for index in np.argsort(np.concatenate(margins), kind="stable")]


def _spread(vectors: Vectors, count: int, seed: int) -> list[int]:
    """The rows nearest to k-means centres, those of the largest clusters first. Any shortfall comes from the front."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    use_one_thread()
    warnings.filterwarnings("ignore", category=ConvergenceWarning)
    points = vectors[: _UNSURE_PER_CHOICE * _MOST_CENTRES + _FEWEST_TO_CLUSTER].astype(np.float16).astype(np.float32)
    means = KMeans(min(count, _MOST_CENTRES), max_iter=20, random_state=seed % 2**32).fit(points)
    clusters: NDArray[np.intp] = means.labels_
    by_distance = np.argsort(np.linalg.norm(points - means.cluster_centers_[clusters], axis=1), kind="stable")
    _, firsts, sizes = np.unique(clusters[by_distance], return_index=True, return_counts=True)
    nearest: list[int] = by_distance[firsts[np.argsort(-sizes, kind="stable")]].tolist()
    return list(dict.fromkeys([*nearest, *range(len(vectors))]))[:count]
