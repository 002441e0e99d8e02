"""Arrays of llama.cpp's quantised blocks. An element is a block of one row's weights, so rows move as in any array."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

GROUP_INPUTS = 32  # the weights that share a scale in the packed formats q8 and q4, or a grid in int4
# The types that a packed format holds without quantising them again.
KEPT_FORMATS = {"Q8_0": "q8", "Q5_0": "q8", "Q4_0": "q4", "Q4_1": "q4", "Q4_K": "q4"}


def block_dtype(kind: str, size_bytes: int) -> np.dtype[np.void]:
    return np.dtype([(kind, f"V{size_bytes}")])


def kind_of(stored: NDArray[Any]) -> str:
    """It is empty for plain numbers."""
    return stored.dtype.names[0] if stored.dtype.names else ""


def dequantised(blocks: NDArray[np.void]) -> NDArray[np.float32]:
    import gguf  # other models start without it

    if not blocks.size:
        return np.empty((*blocks.shape[:-1], 0), np.float32)
    with np.errstate(invalid="ignore", over="ignore"):  # a damaged scale gives NaN, which the sampler reports
        return gguf.dequantize(np.ascontiguousarray(blocks).view(np.uint8), gguf.GGMLQuantizationType[kind_of(blocks)])


def in_groups(blocks: NDArray[np.void]) -> NDArray[np.void]:
    """Blocks of a kept type as Q8_0 or Q4_1, whose 32 weights each stand alone. No level changes."""
    data, kind = _bytes(blocks), kind_of(blocks)
    if kind == "Q5_0":
        high_bits = np.unpackbits(data[..., 2:6], axis=-1, bitorder="little")
        levels = (np.concatenate([data[..., 6:] & 15, data[..., 6:] >> 4], axis=-1) | high_bits << 4) - np.uint8(16)
        return np.concatenate([data[..., :2], levels], axis=-1).view(block_dtype("Q8_0", 2 + GROUP_INPUTS))[..., 0]
    if kind == "Q4_0":
        scales, pairs = data[..., :2].view(np.float16), data[..., 2:]
        grids = np.concatenate([scales, scales * -8], axis=-1)
    elif kind == "Q4_K":
        grids, pairs = _q4_k_groups(data.reshape(-1, data.shape[-1]))
    else:
        return blocks
    groups = np.concatenate([grids.view(np.uint8), pairs], axis=-1)
    return groups.reshape(*blocks.shape[:-1], -1).view(block_dtype("Q4_1", groups.shape[-1]))


def kept_groups(blocks: NDArray[np.void]) -> NDArray[np.uint8]:
    """For each group, a byte for each level, and then the scale and any offset."""
    groups = in_groups(blocks)
    data = _bytes(groups)
    if kind_of(groups) == "Q8_0":
        return np.concatenate([data[..., 2:] ^ 0x80, data[..., :2]], axis=-1)
    return np.concatenate([data[..., 4:] & 15, data[..., 4:] >> 4, data[..., :4]], axis=-1)


def _q4_k_groups(data: NDArray[np.uint8]) -> tuple[NDArray[np.float16], NDArray[np.uint8]]:
    """Each of a block's 8 groups has 6-bit multiples of the block's scale and offset. The products get rounded."""
    from gguf.quants import Q4_K

    multiples = np.stack(Q4_K.get_scale_min(data[:, 4:16]), axis=-1)
    with np.errstate(invalid="ignore", over="ignore"):
        grids = (multiples * (data[:, None, :4].view(np.float16) * np.array([1, -1], np.float32))).astype(np.float16)
    first, second = np.moveaxis(data[:, 16:].reshape(-1, 4, 2, 16), 2, 0)  # each byte has a level of two groups
    return grids, np.stack([first & 15 | second << 4, first >> 4 | second & 0xF0], axis=2).reshape(-1, 8, 16)


def _bytes(blocks: NDArray[np.void]) -> NDArray[np.uint8]:
    return np.ascontiguousarray(blocks).view(np.uint8).reshape(*blocks.shape, blocks.itemsize)
