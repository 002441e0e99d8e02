"""Reads a Keras 3 .weights.h5 file, without Keras. A tensor's name is its path in the file."""

from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from promptmill.models.bfloat16 import BFLOAT16
from promptmill.models.errors import ModelError, first_line, not_floats
from promptmill.models.weight import Weight

_H5PY_ERRORS = (OSError, RuntimeError, KeyError, ValueError)


def keras_weights(path: Path) -> list[Weight]:
    if find_spec("h5py") is None:
        raise ModelError(f"{path.name} is a Keras file, which needs an extra: pip install 'promptmill[keras]'")
    import h5py

    weights = []

    def note(name: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and "optimizer" not in name.split("/"):
            weights.append(Weight(name, item.shape, partial(_read, path, name)))

    try:
        with h5py.File(path, locking=False) as file:  # some network file systems cannot lock
            file.visititems(note)
    except _H5PY_ERRORS as error:
        raise _damaged(path, error) from None
    return weights


def _read(path: Path, name: str) -> NDArray[Any]:
    import h5py

    try:
        with h5py.File(path, locking=False) as file:
            values: NDArray[Any] = file[name][...]
            stated_dtype = file[name].attrs.get("dtype")
    except _H5PY_ERRORS as error:
        raise _damaged(path, error) from None
    if stated_dtype in ("bfloat16", b"bfloat16") and values.itemsize == 2:  # HDF5 holds them as opaque items
        values = values.view(BFLOAT16)
    elif values.dtype.kind != "f":
        raise not_floats(name, path, values.dtype)
    return values


def _damaged(path: Path, error: Exception) -> ModelError:
    return ModelError(f"{path} is truncated or damaged: {first_line(error)}")
