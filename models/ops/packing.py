"""Lays matrices out as rotated.h and grouped.h in models/kernels/isa/ read them, a panel of outputs at a time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from promptmill.models.bfloat16 import as_floats, bfloat16_bits
from promptmill.models.blocks import GROUP_INPUTS, KEPT_FORMATS, kept_groups
from promptmill.models.weight import Weight

# [row][group][byte]: the group's values, and then its scale and offset, if it has them. A rotated row is one group: its
# values, in int4 their grids, and its scale.
Groups = NDArray[np.uint8]
LAYOUT_VERSION = 4  # raise it with any change here, so that cached files are packed again
PANEL_OUTPUTS = 32
_HALF_PANEL = PANEL_OUTPUTS // 2
_GRID_BYTES = 2
_GROUP_BYTES = {"int8": 32, "int4": 16 + _GRID_BYTES, "q8": 32 + 2, "q4": 16 + 4, "bf16": 64}
_ROTATED_FORMATS = ("int8", "int4")
_SPAN_INPUTS = 64  # kSpanInputs in models/kernels/rotation.h
_ROW_SCALE_BYTES = 4
# Under int4, these stay in 8 bits: they do the most harm for their size.
_SENSITIVE = re.compile("embed|wte|head|v_proj")
_MOST_MASSIVE_INPUTS, _MASSIVE_RATIO = 8, 4
_PANELS_AT_ONCE = 4  # their floats stay in the CPU's cache


@dataclass(frozen=True)
class Matrix:
    """The weights of one linear layer: `parts` stacked or, when gated, a gate and an up matrix interleaved."""

    parts: tuple[Weight, ...]
    format: str  # a precision, or q8 or q4 for the levels and scales of a GGUF file
    gated: bool = False

    @property
    def outputs(self) -> int:
        return self.parts[0].shape[0] if self.gated else sum(part.shape[0] for part in self.parts)

    @property
    def packed_shape(self) -> tuple[int, int]:
        panels = -(-self.outputs // (_HALF_PANEL if self.gated else PANEL_OUTPUTS))
        row_bytes = _padded(self.parts[0].shape[1], self.format) // GROUP_INPUTS * _GROUP_BYTES[self.format]
        return panels, PANEL_OUTPUTS * (row_bytes + (_ROW_SCALE_BYTES if self.format in _ROTATED_FORMATS else 0))

    def pack(self, out: NDArray[np.uint8]) -> None:
        """Only a few panels are ever held in floats."""
        stored = [part.read() for part in self.parts]
        guarded = _massive_inputs(stored) if self.format in _ROTATED_FORMATS else []
        in_groups = partial(_groups, format=self.format, guarded=guarded)
        for first in range(0, len(out), _PANELS_AT_ONCE):
            target = out[first : first + _PANELS_AT_ONCE]
            if self.gated:
                span = first * _HALF_PANEL, len(target) * _HALF_PANEL
                rows = _interleaved(np.concatenate([_rows([part], *span, in_groups) for part in stored]))
            else:
                rows = _rows(stored, first * PANEL_OUTPUTS, len(target) * PANEL_OUTPUTS, in_groups)
            target[...] = _panels(rows, self.format).reshape(target.shape)

    def pack_bias(self, bias: NDArray[np.float32]) -> NDArray[np.float32]:
        return _interleaved(bias) if self.gated else np.pad(bias, (0, -len(bias) % PANEL_OUTPUTS))


def format_of(weight: Weight, precision: str) -> str:
    """It depends on nothing but this one matrix, so stages that each pack a part of the model agree."""
    if weight.format and precision != "bf16":
        return weight.format
    return "int8" if precision == "int4" and _SENSITIVE.search(weight.name) else precision


def packed_bytes_per_weight(precision: str) -> float:
    return _GROUP_BYTES[precision] / GROUP_INPUTS


def _padded(inputs: int, format: str) -> int:
    return inputs + -inputs % (_SPAN_INPUTS if format in _ROTATED_FORMATS else GROUP_INPUTS)


def _rows(stacked: list[NDArray[Any]], first: int, count: int, in_groups: Callable[[NDArray[Any]], Groups]) -> Groups:
    """Some rows of the stacked matrices, with zeros beyond their ends."""
    pieces, filled = [], 0
    for part in stacked:
        if len(taken := part[first : first + count - filled]):
            pieces.append(in_groups(taken))
        first, filled = max(0, first - len(part)), filled + len(taken)
    return np.concatenate([*pieces, np.zeros((count - filled, *pieces[0].shape[1:]), np.uint8)])


def _groups(stored: NDArray[Any], format: str, guarded: list[int]) -> Groups:
    if format in KEPT_FORMATS.values():
        return kept_groups(stored)
    values = as_floats(stored)
    padded = np.zeros((len(values), _padded(values.shape[1], format)), np.float32)
    padded[:, : values.shape[1]] = values
    if format == "bf16":
        return bfloat16_bits(padded.reshape(len(values), -1, GROUP_INPUTS)).view(np.uint8)
    return _rotated(padded, format, guarded)


def _interleaved(stacked: NDArray[Any]) -> NDArray[Any]:
    """Makes each panel half gate rows and half the up rows that they multiply."""
    halves = stacked.reshape(2, len(stacked) // 2, -1)
    halves = np.pad(halves, ((0, 0), (0, -halves.shape[1] % _HALF_PANEL), (0, 0)))
    return halves.reshape(2, -1, _HALF_PANEL, halves.shape[2]).swapaxes(0, 1).reshape(-1, *stacked.shape[1:])


def _massive_inputs(stacked: list[NDArray[Any]]) -> list[int]:
    """The few inputs that have a weight far beyond all others. At a text's first token they reach the thousands, so
    that an error in any of their weights would swamp the output."""
    peaks = np.zeros(as_floats(stacked[0][:1]).shape[1], np.float32)
    for part in stacked:
        for first in range(0, len(part), _PANELS_AT_ONCE * PANEL_OUTPUTS):
            peaks = np.fmax(peaks, np.abs(as_floats(part[first : first + _PANELS_AT_ONCE * PANEL_OUTPUTS])).max(axis=0))
    largest = np.argsort(-peaks, kind="stable")[:_MOST_MASSIVE_INPUTS]
    return [int(column) for column in largest if peaks[column] > _MASSIVE_RATIO * np.median(peaks)]


def _rotated(rows: NDArray[np.float32], format: str, guarded: list[int]) -> Groups:
    from promptmill.models._kernels import round_rotated  # an install without a compiler lacks it

    levels, scales = np.empty(rows.shape, np.uint8), np.empty(len(rows), np.float32)
    grids = np.empty((len(rows), rows.shape[1] // GROUP_INPUTS * _GRID_BYTES if format == "int4" else 0), np.uint8)
    round_rotated(rows, guarded, levels, grids if grids.size else None, scales)
    return np.concatenate([levels, grids, scales[:, None].view(np.uint8)], axis=1)[:, None]


def _panels(rows: Groups, format: str) -> NDArray[np.uint8]:
    blocks = rows.reshape(-1, PANEL_OUTPUTS, *rows.shape[1:]).swapaxes(1, 2)  # [panel][group][output][byte]
    if format == "bf16":
        halves = blocks.view(np.uint16).reshape(*blocks.shape[:2], 2, _HALF_PANEL, GROUP_INPUTS)
        return _block_bytes(halves.transpose(0, 1, 4, 3, 2))
    if format in _ROTATED_FORMATS:
        words, scales = np.split(blocks.view(np.uint32), [-1], axis=3)
        groups = _block_bytes(words.swapaxes(2, 3)) if format == "int8" else _int4_groups(words[:, 0].view(np.uint8))
        return np.concatenate([_block_bytes(scales), groups], axis=2)
    quads, grids = blocks[..., :GROUP_INPUTS].view(np.uint32), blocks[..., GROUP_INPUTS:].view(np.uint16)
    values = _nibbles(quads) if format == "q4" else quads
    return np.concatenate([_block_bytes(values.swapaxes(2, 3)), _block_bytes(grids.swapaxes(2, 3))], axis=2)


def _int4_groups(rows: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """From [panel][output][values, and then grids]."""
    panels, groups = len(rows), rows.shape[2] // (GROUP_INPUTS + _GRID_BYTES)
    values, grids = np.split(rows, [groups * GROUP_INPUTS], axis=2)
    quads = values.view(np.uint32).reshape(panels, PANEL_OUTPUTS, groups, -1).swapaxes(1, 2)
    halves = grids.view(np.uint16).reshape(panels, 2, _HALF_PANEL, groups).transpose(0, 3, 2, 1)
    parts = [_block_bytes(_nibbles(quads).swapaxes(2, 3)), _block_bytes(halves)]
    return np.concatenate(parts, axis=2).reshape(panels, 1, -1)


def _nibbles(quads: NDArray[np.uint32]) -> NDArray[np.uint32]:
    return quads[:, :, :_HALF_PANEL] | quads[:, :, _HALF_PANEL:] << np.uint32(4)


def _block_bytes(blocks: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(blocks).view(np.uint8).reshape(*blocks.shape[:2], -1)
