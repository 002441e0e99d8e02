"""Lays matrices out as rotated.h and grouped.h in models/kernels/isa/ read them, a panel of outputs at a time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from promptmill.models.bfloat16 import as_floats, bfloat16_bits
from promptmill.models.blocks import GROUP_INPUTS, KEPT_FORMATS, kept_groups, kind_of
from promptmill.models.weight import Weight

# [row][group][byte]: the group's values, and then its scale and offset, if it has them. In int8 a row is one group.
Groups = NDArray[np.uint8]
LAYOUT_VERSION = 3  # raise it with any change here, so that cached files are packed again
PANEL_OUTPUTS = 32
_HALF_PANEL = PANEL_OUTPUTS // 2
_BYTES_PER_WEIGHT = {"int4": 1 / 2 + 4 / GROUP_INPUTS, "int8": 1, "q8": 1 + 2 / GROUP_INPUTS, "bf16": 2}
_LEAST_SPAN = 64  # kLeastSpan in models/kernels/rotation.h
_ROW_SCALE_BYTES = 4
# Under int4, these stay in 8 bits: they do the most harm for their size.
_SENSITIVE = re.compile("embed|wte|head|v_proj")
_LEAST_SCALE = np.finfo(np.float16).smallest_subnormal
_MOST_MASSIVE_INPUTS, _MASSIVE_RATIO = 8, 4
_PANELS_AT_ONCE = 4  # their floats stay in the CPU's cache


@dataclass(frozen=True)
class Matrix:
    """The weights of one linear layer: `parts` stacked or, when gated, a gate and an up matrix interleaved."""

    parts: tuple[Weight, ...]
    format: str  # a precision, or q8 for the levels and scales of a GGUF file
    gated: bool = False

    @property
    def outputs(self) -> int:
        return self.parts[0].shape[0] if self.gated else sum(part.shape[0] for part in self.parts)

    @property
    def packed_shape(self) -> tuple[int, int]:
        panels = -(-self.outputs // (_HALF_PANEL if self.gated else PANEL_OUTPUTS))
        row_bytes = int(_padded(self.parts[0].shape[1], self.format) * _BYTES_PER_WEIGHT[self.format])
        return panels, PANEL_OUTPUTS * (row_bytes + (_ROW_SCALE_BYTES if self.format == "int8" else 0))

    def pack(self, out: NDArray[np.uint8]) -> None:
        """Only a few panels are ever held in floats."""
        stored = [part.read() for part in self.parts]
        rounder = partial(_as_int8, _massive_inputs(stored)) if self.format == "int8" else _ROUNDERS.get(self.format)
        in_groups = partial(_groups, format=self.format, rounder=rounder)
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
    return _BYTES_PER_WEIGHT[precision]


def _padded(inputs: int, format: str) -> int:
    return inputs + -inputs % (_LEAST_SPAN if format == "int8" else GROUP_INPUTS)


def _rows(stacked: list[NDArray[Any]], first: int, count: int, in_groups: Callable[[NDArray[Any]], Groups]) -> Groups:
    """Some rows of the stacked matrices, with zeros beyond their ends."""
    pieces, filled = [], 0
    for part in stacked:
        if len(taken := part[first : first + count - filled]):
            pieces.append(in_groups(taken))
        first, filled = max(0, first - len(part)), filled + len(taken)
    return np.concatenate([*pieces, np.zeros((count - filled, *pieces[0].shape[1:]), np.uint8)])


def _groups(stored: NDArray[Any], format: str, rounder: Callable[[NDArray[np.float32]], Groups] | None) -> Groups:
    if rounder is None or KEPT_FORMATS.get(kind_of(stored)) == format:
        return kept_groups(stored)
    values = as_floats(stored)
    padded = np.zeros((len(values), _padded(values.shape[1], format)), np.float32)
    padded[:, : values.shape[1]] = values
    return rounder(padded.reshape(len(values), -1, GROUP_INPUTS))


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
    return [int(column) for column in largest[::-1] if peaks[column] > _MASSIVE_RATIO * np.median(peaks)]


def _as_int8(guarded: list[int], values: NDArray[np.float32]) -> Groups:
    from promptmill.models._kernels import round_rotated  # an install without a compiler lacks it

    rows = values.reshape(len(values), -1)
    levels, scales = np.empty(rows.shape, np.uint8), np.empty(len(rows), np.float32)
    round_rotated(rows, guarded, levels, scales)
    return np.concatenate([levels, scales[:, None].view(np.uint8)], axis=1)[:, None]


def _as_int4(values: NDArray[np.float32]) -> Groups:
    from promptmill.models._kernels import fit_grids

    grids = np.empty((*values.shape[:2], 2), np.float32)
    fit_grids(values.reshape(-1, GROUP_INPUTS), grids.reshape(-1, 2))
    with np.errstate(invalid="ignore", over="ignore"):
        grids[..., 0] = np.maximum(grids[..., 0], _LEAST_SCALE)
        rounded = grids.astype(np.float16)
        scales, offsets = np.split(rounded.astype(np.float32), 2, axis=2)
        levels = np.rint(((values - offsets) / scales).clip(0, 15)).astype(np.uint8)
    return np.concatenate([levels, rounded.view(np.uint8)], axis=2)


def _as_bf16(values: NDArray[np.float32]) -> Groups:
    return bfloat16_bits(values).view(np.uint8)


def _panels(rows: Groups, format: str) -> NDArray[np.uint8]:
    blocks = rows.reshape(-1, PANEL_OUTPUTS, *rows.shape[1:]).swapaxes(1, 2)  # [panel][group][output][byte]
    if format == "bf16":
        halves = blocks.view(np.uint16).reshape(*blocks.shape[:2], 2, _HALF_PANEL, GROUP_INPUTS)
        return _block_bytes(halves.transpose(0, 1, 4, 3, 2))
    if format == "int8":
        quads, scales = np.split(blocks.view(np.uint32), [-1], axis=3)
        return np.concatenate([_block_bytes(scales), _block_bytes(quads.swapaxes(2, 3))], axis=2)
    quads, grids = blocks[..., :GROUP_INPUTS].view(np.uint32), blocks[..., GROUP_INPUTS:].view(np.uint16)
    if format == "int4":
        quads = quads[:, :, :_HALF_PANEL] | quads[:, :, _HALF_PANEL:] << np.uint32(4)
    return np.concatenate([_block_bytes(quads.swapaxes(2, 3)), _block_bytes(grids.swapaxes(2, 3))], axis=2)


def _block_bytes(blocks: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(blocks).view(np.uint8).reshape(*blocks.shape[:2], -1)


_ROUNDERS = {"int4": _as_int4, "bf16": _as_bf16}
