"""Lays matrices out as models/kernels/isa/formats.h reads them: [panel of outputs][group of inputs][bytes]."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from promptmill.models.bfloat16 import as_floats, bfloat16_bits
from promptmill.models.blocks import GROUP_INPUTS, KEPT_FORMATS, kept_groups, kind_of
from promptmill.models.weight import Weight

Groups = NDArray[np.uint8]  # [row][group][byte]: the group's values, and then its scale and offset, if it has them
LAYOUT_VERSION = 1  # raise it with any change here, so that cached files are packed again
PANEL_OUTPUTS = 32
_HALF_PANEL = PANEL_OUTPUTS // 2
_GROUP_BYTES = {"int4": GROUP_INPUTS // 2 + 4, "int8": GROUP_INPUTS + 2, "bf16": GROUP_INPUTS * 2}
# Under int4, these stay in 8 bits: they do the most harm for their size.
_SENSITIVE = re.compile("embed|wte|head|v_proj")
_LEAST_SCALE = np.finfo(np.float16).smallest_subnormal
_PANELS_AT_ONCE = 4  # their floats stay in the CPU's cache


@dataclass(frozen=True)
class Matrix:
    """The weights of one linear layer: `parts` stacked or, when gated, a gate and an up matrix interleaved."""

    parts: tuple[Weight, ...]
    format: str  # a precision
    gated: bool = False

    @property
    def outputs(self) -> int:
        return self.parts[0].shape[0] if self.gated else sum(part.shape[0] for part in self.parts)

    @property
    def packed_shape(self) -> tuple[int, int, int]:
        panels = -(-self.outputs // (_HALF_PANEL if self.gated else PANEL_OUTPUTS))
        return panels, -(-self.parts[0].shape[1] // GROUP_INPUTS), PANEL_OUTPUTS * _GROUP_BYTES[self.format]

    def pack(self, out: NDArray[np.uint8]) -> None:
        """Only a few panels are ever held in floats."""
        stored, groups = [part.read() for part in self.parts], out.shape[1]
        for first in range(0, len(out), _PANELS_AT_ONCE):
            target = out[first : first + _PANELS_AT_ONCE]
            if self.gated:
                span = first * _HALF_PANEL, len(target) * _HALF_PANEL
                rows = _interleaved(np.concatenate([_rows([part], *span, groups, self.format) for part in stored]))
            else:
                rows = _rows(stored, first * PANEL_OUTPUTS, len(target) * PANEL_OUTPUTS, groups, self.format)
            target[...] = _panels(rows, self.format)

    def pack_bias(self, bias: NDArray[np.float32]) -> NDArray[np.float32]:
        return _interleaved(bias) if self.gated else np.pad(bias, (0, -len(bias) % PANEL_OUTPUTS))


def format_of(weight: Weight, precision: str) -> str:
    """It depends on nothing but this one matrix, so stages that each pack a part of the model agree."""
    if weight.format and precision != "bf16":
        return weight.format
    return "int8" if precision == "int4" and _SENSITIVE.search(weight.name) else precision


def packed_bytes_per_weight(precision: str) -> float:
    return _GROUP_BYTES[precision] / GROUP_INPUTS


def _rows(stacked: list[NDArray[Any]], first: int, count: int, groups: int, format: str) -> Groups:
    """Some rows of the stacked matrices, with zeros beyond their ends."""
    pieces, filled = [], 0
    for part in stacked:
        if len(taken := part[first : first + count - filled]):
            pieces.append(_groups(taken, groups, format))
        first, filled = max(0, first - len(part)), filled + len(taken)
    return np.concatenate([*pieces, np.zeros((count - filled, *pieces[0].shape[1:]), np.uint8)])


def _groups(stored: NDArray[Any], groups: int, format: str) -> Groups:
    if KEPT_FORMATS.get(kind_of(stored)) == format:
        return kept_groups(stored)
    values, padded = as_floats(stored), np.zeros((len(stored), groups * GROUP_INPUTS), np.float32)
    padded[:, : values.shape[1]] = values
    return _ROUNDERS[format](padded.reshape(len(stored), groups, GROUP_INPUTS))


def _interleaved(stacked: NDArray[Any]) -> NDArray[Any]:
    """Makes each panel half gate rows and half the up rows that they multiply."""
    halves = stacked.reshape(2, len(stacked) // 2, -1)
    halves = np.pad(halves, ((0, 0), (0, -halves.shape[1] % _HALF_PANEL), (0, 0)))
    return halves.reshape(2, -1, _HALF_PANEL, halves.shape[2]).swapaxes(0, 1).reshape(-1, *stacked.shape[1:])


def _as_int8(values: NDArray[np.float32]) -> Groups:
    with np.errstate(invalid="ignore", over="ignore"):  # a NaN weight gives a NaN scale, which the sampler reports
        exact = np.maximum(np.abs(values).max(axis=2, keepdims=True) / 127, _LEAST_SCALE)
        scales = exact.astype(np.float16)
        scales = np.where(scales < exact, np.nextafter(scales, np.float16("inf")), scales)  # no level passes 127
        levels = (np.rint(values / scales.astype(np.float32)) + 128).astype(np.uint8)
    return np.concatenate([levels, scales.view(np.uint8)], axis=2)


def _as_int4(values: NDArray[np.float32]) -> Groups:
    from promptmill.models._kernels import fit_grids  # an install without a compiler lacks it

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
    quads, grids = blocks[..., :GROUP_INPUTS].view(np.uint32), blocks[..., GROUP_INPUTS:].view(np.uint16)
    if format == "int4":
        quads = quads[:, :, :_HALF_PANEL] | quads[:, :, _HALF_PANEL:] << np.uint32(4)
    return np.concatenate([_block_bytes(quads.swapaxes(2, 3)), _block_bytes(grids.swapaxes(2, 3))], axis=2)


def _block_bytes(blocks: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(blocks).view(np.uint8).reshape(*blocks.shape[:2], -1)


_ROUNDERS = {"int4": _as_int4, "int8": _as_int8, "bf16": _as_bf16}
