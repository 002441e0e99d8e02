"""Lays matrices out as models/kernels/isa/formats.h reads them: [panel of outputs][group of inputs][bytes]."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from promptmill.models.bfloat16 import as_floats, bfloat16_bits
from promptmill.models.weight import Weight

LAYOUT_VERSION = 1  # raise it with any change here, so that cached files are packed again
PANEL_OUTPUTS = 32
GROUP_INPUTS = 32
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
                halves = [_rows([part], first * _HALF_PANEL, len(target) * _HALF_PANEL, groups) for part in stored]
                rows = _interleaved(np.concatenate(halves))
            else:
                rows = _rows(stored, first * PANEL_OUTPUTS, len(target) * PANEL_OUTPUTS, groups)
            blocks = rows.reshape(len(target), PANEL_OUTPUTS, groups, GROUP_INPUTS).swapaxes(1, 2)
            target[...] = _PACKERS[self.format](blocks)

    def pack_bias(self, bias: NDArray[np.float32]) -> NDArray[np.float32]:
        return _interleaved(bias) if self.gated else np.pad(bias, (0, -len(bias) % PANEL_OUTPUTS))


def format_of(weight: Weight, precision: str) -> str:
    """It depends on nothing but this one matrix, so stages that each pack a part of the model agree."""
    return "int8" if precision == "int4" and _SENSITIVE.search(weight.name) else precision


def packed_bytes_per_weight(precision: str) -> float:
    return _GROUP_BYTES[precision] / GROUP_INPUTS


def _rows(stacked: list[NDArray[Any]], first: int, count: int, groups: int) -> NDArray[np.float32]:
    """Some rows of the stacked matrices, with zeros beyond their ends."""
    rows, filled = np.zeros((count, groups * GROUP_INPUTS), np.float32), 0
    for part in stacked:
        taken = part[first : first + count - filled]
        rows[filled : filled + len(taken), : part.shape[1]] = as_floats(taken)
        first, filled = max(0, first - len(part)), filled + len(taken)
    return rows


def _interleaved(stacked: NDArray[Any]) -> NDArray[Any]:
    """Makes each panel half gate rows and half the up rows that they multiply."""
    halves = stacked.reshape(2, len(stacked) // 2, -1)
    halves = np.pad(halves, ((0, 0), (0, -halves.shape[1] % _HALF_PANEL), (0, 0)))
    return halves.reshape(2, -1, _HALF_PANEL, halves.shape[2]).swapaxes(0, 1).reshape(-1, *stacked.shape[1:])


def _as_int8(blocks: NDArray[np.float32]) -> NDArray[np.uint8]:
    """`blocks` is [panel][group][output][input]."""
    with np.errstate(invalid="ignore", over="ignore"):  # a NaN weight gives a NaN scale, which the sampler reports
        exact = np.maximum(np.abs(blocks).max(axis=3) / 127, _LEAST_SCALE)
        scales = exact.astype(np.float16)
        scales = np.where(scales < exact, np.nextafter(scales, np.float16("inf")), scales)  # no level passes 127
        levels = (np.rint(blocks / scales.astype(np.float32)[..., None]) + 128).astype(np.uint8, order="C")
    quads = levels.view(np.uint32).swapaxes(2, 3)
    return np.concatenate([_block_bytes(quads), _block_bytes(scales)], axis=2)


def _as_int4(blocks: NDArray[np.float32]) -> NDArray[np.uint8]:
    from promptmill.models._kernels import fit_grids  # an install without a compiler lacks it

    blocks = np.ascontiguousarray(blocks)
    grids = np.empty((*blocks.shape[:3], 2), np.float32)
    fit_grids(blocks.reshape(-1, GROUP_INPUTS), grids.reshape(-1, 2))
    with np.errstate(invalid="ignore", over="ignore"):
        scales, offsets = np.maximum(grids[..., 0], _LEAST_SCALE).astype(np.float16), grids[..., 1].astype(np.float16)
        exact = (blocks - offsets.astype(np.float32)[..., None]) / scales.astype(np.float32)[..., None]
        levels = np.rint(exact.clip(0, 15)).astype(np.uint8)
    pairs = levels[:, :, :_HALF_PANEL] | levels[:, :, _HALF_PANEL:] << 4
    quads = pairs.view(np.uint32).swapaxes(2, 3)
    return np.concatenate([_block_bytes(quads), _block_bytes(scales), _block_bytes(offsets)], axis=2)


def _as_bf16(blocks: NDArray[np.float32]) -> NDArray[np.uint8]:
    halves = bfloat16_bits(blocks).reshape(*blocks.shape[:2], 2, _HALF_PANEL, GROUP_INPUTS)
    return _block_bytes(halves.transpose(0, 1, 4, 3, 2))


def _block_bytes(blocks: NDArray[Any]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(blocks).view(np.uint8).reshape(*blocks.shape[:2], -1)


_PACKERS = {"int4": _as_int4, "int8": _as_int8, "bf16": _as_bf16}
