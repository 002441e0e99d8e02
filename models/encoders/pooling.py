"""From a row for each of a text's tokens to one row. Sums run over one text in order, so batch-mates change no bit."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from promptmill.models.ops.interface import Tensor


def _weighted_mean(rows: Tensor, first: int) -> Tensor:
    weights = np.arange(first + 1, first + len(rows) + 1, dtype=np.float32)
    mean: Tensor = (rows * weights[:, None]).sum(axis=0) / np.float32(weights.sum(dtype=np.int64))
    return mean


# By sentence-transformers' names. Each takes the rows, and the position of the first.
MODES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "cls": lambda rows, _: rows[0],
    "max": lambda rows, _: rows.max(axis=0),
    "mean": lambda rows, _: rows.sum(axis=0) / np.float32(len(rows)),
    "mean_sqrt_len_tokens": lambda rows, _: rows.sum(axis=0) / np.sqrt(np.float32(len(rows))),
    "weightedmean": _weighted_mean,
    "lasttoken": lambda rows, _: rows[-1],
}


@dataclass(frozen=True)
class Pooling:
    modes: tuple[str, ...]  # their results stand side by side
    includes_prompt: bool = True

    def pool(self, rows: Tensor, prompt_end: int, out: Tensor) -> None:
        first = 0 if self.includes_prompt else min(prompt_end, len(rows) - 1)
        for mode, part in zip(self.modes, out.reshape(len(self.modes), -1), strict=True):
            part[:] = MODES[mode](rows[first:], first)
