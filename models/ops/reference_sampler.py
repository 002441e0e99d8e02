"""Sampling in NumPy, with the distribution of models/kernels/sampler.cpp but other random numbers."""

import numpy as np
from numpy.typing import NDArray

from promptmill.models.ops.interface import Tensor


def sample(logits: Tensor, draws: NDArray[np.void], masks: NDArray[np.uint32]) -> None:
    for row, draw in zip(logits, draws, strict=True):
        allowed = row > -np.inf  # not NaN either
        if draw["mask"] >= 0:
            allowed &= np.unpackbits(masks[draw["mask"]].view(np.uint8), count=len(row), bitorder="little").view(bool)
        tokens = np.flatnonzero(allowed)
        is_usable = len(tokens) > 0 and np.isfinite(row[tokens].max())
        draw["token"] = tokens[_pick(row[tokens].astype(np.float64), draw)] if is_usable else -1


def _pick(logits: NDArray[np.float64], draw: np.void) -> int:
    if draw["temperature"] == 0:
        return int(logits.argmax())
    weights = np.exp((logits - logits.max()) / draw["temperature"])
    if 0 < draw["top_k"] < len(logits):
        weights[logits < np.partition(logits, -draw["top_k"])[-draw["top_k"]]] = 0
    if draw["top_p"] < 1:
        ranked = np.sort(weights[weights > 0])[::-1]
        weights[weights < ranked[np.searchsorted(ranked.cumsum() / ranked.sum(), draw["top_p"])]] = 0
    weights[weights < draw["min_p"]] = 0
    random = np.random.default_rng([int(draw["stream"]), int(draw["counter"])])
    return int(random.choice(len(weights), p=weights / weights.sum()))
