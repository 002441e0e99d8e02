"""Tables of the cosines and sines by which rotary layers turn each position."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from promptmill.core.portable_math import cos_and_sin, log_each
from promptmill.models.ops.cache import reserve_memory

_POSITIONS_AT_ONCE = 256


@dataclass(frozen=True)
class Rotation:
    """Channel i of each head turns with channel i + len(frequencies). The channels after those stay as they are."""

    frequencies: tuple[float, ...]
    head_width: int
    amplitude: float = 1  # multiplies the channels that turn
    # The amplitude is further multiplied by 1 + growth * log(1 + position // growth_tokens).
    growth: float = 0
    growth_tokens: int = 1
    # In a text of more than `short_tokens`, every position turns by `long_frequencies`, also the early ones.
    short_tokens: int = 0
    long_frequencies: tuple[float, ...] = ()


class Angles:
    """A table is filled as far as positions have been used: a whole one can take hundreds of megabytes."""

    def __init__(self) -> None:
        self.short_tokens = 0  # 0 if a text's length changes no angle
        self._rotations: set[Rotation] = set()

    def reserve(self, rotation: Rotation) -> Callable[[], NDArray[np.float32]]:
        """The result gives the table, once it is allocated."""
        self._rotations.add(rotation)
        self.short_tokens = self.short_tokens or rotation.short_tokens
        assert rotation.short_tokens in (0, self.short_tokens), "all layers must switch at the same length"
        return lambda: self._tables[rotation]

    def allocate(self, context_tokens: int) -> None:
        self._rows_per_position = 2 if self.short_tokens else 1  # one for short texts, and one for long ones
        self._filled_positions = 0
        self._tables: dict[Rotation, NDArray[np.float32]] = {}
        rows = (context_tokens + _POSITIONS_AT_ONCE) * self._rows_per_position
        for rotation in self._rotations:
            width = 2 * len(rotation.frequencies)
            self._tables[rotation] = np.ndarray((rows, width), np.float32, reserve_memory(rows * width * 4))

    def rows(self, positions: NDArray[np.int32], is_long: NDArray[np.int32]) -> NDArray[np.int32]:
        """Each token's row in every table."""
        if self._rotations:
            self.fill_up_to(positions.max(initial=0))
        return 2 * positions + (is_long != 0) if self.short_tokens else positions

    def fill_up_to(self, position: int) -> None:
        while self._filled_positions <= position:
            self._fill(self._filled_positions)
            self._filled_positions += _POSITIONS_AT_ONCE

    def _fill(self, first: int) -> None:
        positions = np.arange(first, first + _POSITIONS_AT_ONCE)
        for rotation, table in self._tables.items():
            growth = 1 + rotation.growth * log_each(1 + positions // rotation.growth_tokens)
            variants = [rotation.frequencies, rotation.long_frequencies or rotation.frequencies]
            for variant, frequencies in enumerate(variants[: self._rows_per_position]):
                # The product is rounded to float32, as it was in training.
                angles = np.outer(positions.astype(np.float32), np.array(frequencies, np.float32))
                waves = np.concatenate(cos_and_sin(angles), axis=1)
                table[positions * self._rows_per_position + variant] = waves * rotation.amplitude * growth[:, None]
