"""Reads PyTorch pickles. They may hold tensors and plain data, but no code to run."""

import argparse
import re
import zipfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path, PosixPath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from promptmill.models.bfloat16 import BFLOAT16
from promptmill.models.errors import ModelError, first_line, not_floats
from promptmill.models.weight import Weight

_NUMPY_SCALAR = np.float64().__reduce__()[0]
# What training scripts often save beside the weights: their settings, and a loss.
_PLAIN_DATA: list[Any] = [
    argparse.Namespace,
    PosixPath,
    _NUMPY_SCALAR,
    (_NUMPY_SCALAR, "numpy.core.multiarray.scalar"),  # its name in NumPy 1
    np.dtype,
    *(type(np.dtype(kind)) for kind in (np.float64, np.float32, np.int64)),
]


def load_pickle(path: Path) -> Any:
    try:
        with torch.serialization.safe_globals(_PLAIN_DATA):
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(path))
    except Exception as error:  # a damaged pickle can raise anything
        if refused := re.search(r"GLOBAL (\S+)", str(error)):
            raise ModelError(
                f"{path} holds a Python object ({refused[1]}), and loading one could run code. "
                "Save the checkpoint again with only tensors and plain data."
            ) from None
        reason = first_line(error).partition(". ")[0]
        raise ModelError(f"{path} is truncated or damaged, or is not a PyTorch checkpoint: {reason}") from None


def state_dict_in(checkpoint: Any, path: Path) -> Mapping[str, torch.Tensor]:
    state = checkpoint.get("model", checkpoint) if isinstance(checkpoint, Mapping) else checkpoint
    if not isinstance(state, Mapping):
        raise ModelError(f"{path} holds a {type(state).__name__}, not a state dict.")
    for name, value in state.items():
        if not isinstance(name, str) or not isinstance(value, torch.Tensor):
            raise ModelError(f"{path} is no state dict and has none under `model`: `{name}` is not a named tensor.")
    return state


def pickled_weights(path: Path) -> list[Weight]:
    return weights_of(state_dict_in(load_pickle(path), path), path)


def weights_of(state: Mapping[str, torch.Tensor], path: Path) -> list[Weight]:
    return [Weight(name, tuple(tensor.shape), partial(_values, path, name, tensor)) for name, tensor in state.items()]


def _values(path: Path, name: str, tensor: torch.Tensor) -> NDArray[Any]:
    if not tensor.is_floating_point():
        raise not_floats(name, path, tensor.dtype)
    tensor = tensor.detach()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(BFLOAT16)
    return (tensor if tensor.itemsize > 1 else tensor.float()).numpy()  # NumPy has no 8-bit floats
