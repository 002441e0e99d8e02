"""bfloat16, which NumPy lacks. The ml_dtypes package has it, but takes longer to import than a worker to start."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from promptmill.models.blocks import dequantised, kind_of

BFLOAT16 = np.dtype("V2")  # opaque, so that arithmetic on the bits is an error
# By the names that safetensors and GGUF both use.
FLOAT_DTYPES: dict[str, DTypeLike] = {"F64": np.float64, "F32": np.float32, "F16": np.float16, "BF16": BFLOAT16}
_QUIET_NAN = 0x7FC0


def as_floats(stored: NDArray[Any]) -> NDArray[np.float32]:
    """It may return its argument."""
    if kind_of(stored):
        return dequantised(stored)
    if stored.dtype != BFLOAT16:
        return stored.astype(np.float32, copy=False)
    bits = stored.view(np.uint16).astype(np.uint32)
    bits <<= 16
    return bits.view(np.float32)


def bfloat16_bits(values: NDArray[np.float32]) -> NDArray[np.uint16]:
    """Rounds to the nearest, and a tie to the even one."""
    bits = values.view(np.uint32)
    rounded = ((bits + (0x7FFF + (bits >> 16 & 1))) >> 16).astype(np.uint16)
    rounded[np.isnan(values)] = _QUIET_NAN
    return rounded
