"""One answer's progress through a label tree. It goes in rounds, so batching cannot change what is computed."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from promptmill.core.portable_math import exp_each, log_each
from promptmill.core.requests import Sampling
from promptmill.worker.engine.answers.decisions.tree import LabelTree, Stretch

_FIRST_ROUND_CHOICES = 8  # each later round follows twice as many


class Weighing:
    """Weighs every label."""

    def __init__(self, tree: LabelTree) -> None:
        self.tree = tree
        self.logprobs = np.zeros(len(tree.stretch_by_edge))  # of each edge
        self._known = np.zeros(len(self.logprobs), bool)

    def record(self, first_edge: int, logprobs: list[float]) -> None:
        edges = slice(first_edge, first_edge + len(logprobs))
        self.logprobs[edges], self._known[edges] = logprobs, True

    def next_round(self) -> list[Stretch]:
        """Call it when the last round is recorded. An empty round is the end."""
        return self._ready(np.flatnonzero(~self._known).tolist())

    def log_weights(self) -> NDArray[np.float64]:
        return self.tree.log_weights(self.logprobs, self._known)

    def winner(self) -> int:
        return int(self.log_weights().argmax())

    def _ready(self, edges: Iterable[int]) -> list[Stretch]:
        """Those of the edges' stretches that have not run, and whose parents have."""
        stretches = dict.fromkeys(map(self.tree.stretch_by_edge.__getitem__, edges))
        return [own for own in stretches if not self._has_run(own) and own.parent and self._has_run(own.parent)]

    def _has_run(self, stretch: Stretch) -> bool:
        return bool(self._known[stretch.first_edges[0]])


class ChoiceDraw(Weighing):
    """Draws one label by its weight, and follows only those that can still win.

    The winner has the highest sum of its log weight and a Gumbel number that is fixed beforehand, which is the same as
    drawing by weight. A weight can only fall as more of the label is read, so most labels are soon out of the race.
    """

    def __init__(self, tree: LabelTree, request: Sampling, temperature: float, stream: int) -> None:
        super().__init__(tree)
        self._temperature = temperature
        # A model's own top_k and top_p are meant for its vocabulary, so only the request's apply.
        self._top_k = request.top_k if request.top_k and request.top_k > 0 else len(tree.written)
        self._top_p, self._min_p = 1 if request.top_p is None else request.top_p, request.min_p or 0
        self._filters = temperature > 0 and (self._top_k < len(tree.written) or self._top_p < 1 or self._min_p > 0)
        self._followed = _FIRST_ROUND_CHOICES
        bias = {int(token_id): offset for token_id, offset in (request.logit_bias or {}).items()}
        self._bias = np.array([math.fsum(bias.get(token, 0) for token in own) for own in tree.written]) if bias else 0
        uniform = ((np.random.PCG64(stream).random_raw(len(tree.written)) >> np.uint64(12)) + 0.5) / 2**52
        self._noise = -log_each(-log_each(uniform)) * temperature

    def next_round(self) -> list[Stretch]:
        if self._filters:  # they depend on every weight
            return super().next_round()
        scores, settled = self._scores(), self.tree.settled(self._known)
        contenders = np.flatnonzero(~settled & (scores >= scores.max(where=settled, initial=-np.inf)))
        followed = contenders[np.argsort(-scores[contenders], kind="stable")[: self._followed]].tolist()
        self._followed *= 2
        return self._ready(edge for label in followed for edge in self.tree.edges_needed_by(label))

    def winner(self) -> int:
        return int(self._scores().argmax())

    def _scores(self) -> NDArray[np.float64]:
        biased = self.log_weights() + self._bias
        scores: NDArray[np.float64] = biased + self._noise
        if self._filters:
            ranked = np.argsort(-biased, kind="stable")
            weights = exp_each((biased[ranked[: self._top_k]] - biased.max()) / self._temperature)
            totals = weights.cumsum()
            kept = (totals - weights < self._top_p * totals[-1]) & (weights >= self._min_p)
            scores[ranked[max(1, int(kept.sum())) :]] = -np.inf
        return scores
