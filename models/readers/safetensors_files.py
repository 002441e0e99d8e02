"""Reads a safetensors file without torch."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from promptmill.models.bfloat16 import FLOAT_DTYPES
from promptmill.models.errors import ModelError, not_floats
from promptmill.models.weight import Weight


def safetensors_weights(path: Path) -> Iterator[Weight]:
    # The library checks the file, but can only copy tensors out. Mapping them needs their offsets.
    try:
        with safe_open(path, framework="numpy"), path.open("rb") as file:
            header_bytes = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(header_bytes))
    except (SafetensorError, OSError) as error:
        raise ModelError(f"{path} is truncated or damaged: {error}") from None
    header.pop("__metadata__", None)
    for name, entry in header.items():
        offset_bytes, shape = 8 + header_bytes + entry["data_offsets"][0], tuple(entry["shape"])
        yield Weight(name, shape, partial(_mapped, path, name, entry["dtype"], offset_bytes, shape))


def _mapped(path: Path, name: str, dtype: str, offset_bytes: int, shape: tuple[int, ...]) -> NDArray[Any]:
    if dtype not in FLOAT_DTYPES:
        raise not_floats(name, path, dtype)
    return np.asarray(np.memmap(path, FLOAT_DTYPES[dtype], "r", offset_bytes, shape))
