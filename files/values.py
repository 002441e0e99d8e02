"""Values of Python, NumPy and pandas as JSON holds them, each with the text that its own library shows."""

import json
import math
import os
from collections.abc import Callable, Mapping
from datetime import date, time, timedelta
from decimal import Decimal
from typing import Any

from pydantic_core import to_jsonable_python

JSON_TYPES = frozenset({str, int, float, bool, type(None), list, dict})
_MISSING = ("NAType", "NaTType", "MaskedConstant")
_SHOWN_AS_TEXT = ("Period", "Interval", "Fraction", "complex")


def is_vector(value: Any) -> bool:
    return type(value).__name__ == "ndarray" and value.ndim == 1 and value.dtype.char == "f" and value.dtype.isnative


def as_vector(data: bytes, number: str = "<f4") -> Any:
    import numpy as np  # a service that meets no vector starts without it

    return np.frombuffer(data, number)


def has_vectors(cells: Mapping[str, Any]) -> bool:
    return not JSON_TYPES.issuperset(map(type, cells.values())) and any(map(is_vector, cells.values()))


def is_narrow_float(dtype: Any) -> bool:
    return bool(dtype.kind == "f" and dtype.itemsize < 8)


def short_decimals(numbers: Any) -> Any:
    """A NumPy array or number. Merely widened, the float32 19.99 would be 19.989999771118164."""
    widened = numbers.astype(str).astype(float)
    return widened.tolist() if math.isfinite(abs(widened).max(initial=0)) else as_json(widened.tolist())


def as_json(value: Any) -> Any:
    """Raises TypeError or ValueError for what has no text, such as an image."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key if isinstance(key, str) else str(as_json(key)): as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(as_json, value))
    if isinstance(value, set | frozenset):
        return sorted(map(as_json, value), key=str)  # its own order differs from one process to the next
    if (name := type(value).__name__) in _MISSING:
        return None
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, Decimal):
        return _decimal_text(value)
    if isinstance(value, timedelta) or name in _SHOWN_AS_TEXT:
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "__array__") and (hasattr(value, "tolist") or hasattr(value, "to_list")):
        return _from_numpy(value)
    return to_jsonable_python(value, inf_nan_mode="null", fallback=_refuse)


json_text = json.JSONEncoder(ensure_ascii=False, default=as_json).encode


def json_encoder(*, sort_keys: bool = False, default: Callable[[Any], Any] | None = None) -> Callable[[Any], str]:
    """As `json.dumps`, for values without cycles. That sets its encoder up anew each time, which outweighs a row."""
    given = json.JSONEncoder(default=default).default, json.encoder.encode_basestring_ascii, None, ": ", ", "
    pieces = json.encoder.c_make_encoder(None, *given, sort_keys, False, True)  # type: ignore[attr-defined]
    return lambda value: "".join(pieces(value, 0))


def vector_text(vector: Any) -> str:
    """Its JSON, with the shortest decimals, and without a Python object for each."""
    import numpy as np
    import orjson

    return orjson.dumps(np.ascontiguousarray(vector), option=orjson.OPT_SERIALIZE_NUMPY).decode()


def row_text(row: dict[str, Any], encode: Callable[[Any], str] = json_text) -> str:
    """Its JSON by `encode`, which is spared the vectors."""
    if not has_vectors(row):
        return encode(row)
    members = (
        f"{encode(name)}: {vector_text(cell) if is_vector(cell) else encode(cell)}" for name, cell in row.items()
    )
    return f"{{{', '.join(members)}}}"


def _decimal_text(value: Decimal) -> str | None:
    if not value.is_finite():
        return None
    return format(value, "f" if abs(value.adjusted()) < 100 else "")


def _from_numpy(value: Any) -> Any:
    """Also a series or a tensor."""
    import numpy as np

    array = np.asarray(value)
    if is_narrow_float(array.dtype):
        return short_decimals(array)
    if array.dtype.kind in "mM":  # `tolist` would give a count of nanoseconds
        return list(map(_from_numpy, array)) if array.ndim else None if np.isnat(array) else str(array[()])
    return as_json((array.astype(float) if array.dtype.kind == "f" else array).tolist())


def _refuse(value: Any) -> Any:
    raise TypeError(f"a value is of type {type(value).__name__}")
