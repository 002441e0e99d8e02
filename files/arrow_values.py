"""Arrow columns of any type as JSON values. Binary stays bytes."""

import json
from contextlib import suppress
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from promptmill.files.arrow_columns import UNPADDED, taken
from promptmill.files.jsonl import json_or_text
from promptmill.files.values import as_json, short_decimals

LISTS = pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray | pa.ListViewArray | pa.LargeListViewArray
_BRACKETS = {"left": ("[", ")"), "right": ("(", "]"), "both": ("[", "]"), "neither": ("(", ")")}


class _Struct(dict[str, Any]):
    """A member that was left out is still null to a template that asks for it."""

    def __init__(self, names: list[str], values: list[Any], keeps_nulls: bool) -> None:
        super().__init__(pair for pair in zip(names, values, strict=True) if keeps_nulls or pair[1] is not None)
        self._names = names

    def __missing__(self, name: str) -> None:
        if name not in self._names:
            raise KeyError(name)


def column_values(column: Any, field: Any) -> list[Any]:
    """A struct has the keys of all of its column's objects, so its null members are left out."""
    metadata = field.metadata or {}
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    values = [value for chunk in chunks for value in _values(chunk, UNPADDED.items() <= metadata.items())]
    # An extension whose library has not been imported is known only by its field.
    name = metadata.get(b"ARROW:extension:name", b"").decode()
    return _extension_values(values, name, metadata.get(b"ARROW:extension:metadata", b""))


def _values(array: Any, keeps_nulls: bool) -> list[Any]:
    if isinstance(array, pa.UuidArray | pa.Bool8Array):
        return list(map(as_json, array.to_pylist()))
    if isinstance(array, pa.ExtensionArray):
        details = array.type.__arrow_ext_serialize__() if isinstance(array.type, pa.ExtensionType) else b""
        return _extension_values(_values(array.storage, keeps_nulls), array.type.extension_name, details)
    if isinstance(array, pa.DictionaryArray):
        return _looked_up(array.dictionary, array.indices.to_pylist(), keeps_nulls)
    if isinstance(array, pa.RunEndEncodedArray):
        runs = np.searchsorted(array.run_ends, np.arange(len(array)) + array.offset, side="right")
        return _looked_up(array.values, runs.tolist(), keeps_nulls)
    if isinstance(array, pa.UnionArray):
        return [_values(pa.repeat(each.value, 1), keeps_nulls)[0] if each.is_valid else None for each in array]
    if isinstance(array, pa.StructArray):
        return _objects(array, keeps_nulls)
    if isinstance(array, pa.MapArray):
        return [_map(each.values, keeps_nulls) if each.is_valid else None for each in array]
    if isinstance(array, LISTS):
        items = iter(_values(array.flatten(), keeps_nulls))
        lengths = pc.list_value_length(array).to_pylist()
        return [None if length is None else list(islice(items, length)) for length in lengths]
    if array.type in (pa.float16(), pa.float32()):
        return list(short_decimals(array.to_numpy(zero_copy_only=False)))
    if getattr(array.type, "unit", None) != "ns":
        with suppress(ValueError, OverflowError):
            return [value if isinstance(value, bytes) else as_json(value) for value in array.to_pylist()]
    return list(map(_awkward, array))


def _looked_up(array: Any, indices: list[int | None], keeps_nulls: bool) -> list[Any]:
    used = sorted({index for index in indices if index is not None})
    values: dict[int | None, Any] = dict(zip(used, _values(taken(array, used), keeps_nulls), strict=True))
    return list(map(values.get, indices))


def _objects(array: Any, keeps_nulls: bool) -> list[Any]:
    names, members = array.type.names, [_values(member, keeps_nulls) for member in array.flatten()]
    return [
        _Struct(names, row, keeps_nulls) if is_valid else None
        for is_valid, *row in zip(array.is_valid().to_pylist(), *members, strict=True)
    ]


def _map(entries: Any, keeps_nulls: bool) -> Any:
    """An object where its keys allow that, or else pairs."""
    keys, items = (_values(part, keeps_nulls) for part in entries.flatten())
    pairs = list(map(list, zip(keys, items, strict=True)))
    return dict(pairs) if len({key for key in keys if isinstance(key, str)}) == len(keys) else pairs


def _extension_values(stored: list[Any], name: str, details: bytes) -> list[Any]:
    if name == "arrow.json":
        return list(map(json_or_text, stored))
    if name == "pandas.interval":
        start, end = _BRACKETS[json.loads(details)["closed"]]
        return [f"{start}{each['left']}, {each['right']}{end}" if each else None for each in stored]
    if name == "pandas.period":
        try:
            import pandas as pd
        except ImportError:
            raise ValueError("a column holds periods of pandas, which take `pip install pandas` to read") from None
        frequency = json.loads(details)["freq"]
        return [None if number is None else str(pd.Period(ordinal=number, freq=frequency)) for number in stored]
    return stored


def _awkward(scalar: Any) -> Any:
    """Python's dates and times have no nanoseconds, and no year after 9999. A string may not be UTF-8."""
    kind = scalar.type
    if not scalar.is_valid:
        return None
    if isinstance(scalar, pa.StringScalar):
        return scalar.as_buffer().to_pybytes().decode(errors="surrogateescape")
    if getattr(kind, "unit", None) == "ns":
        micros, nanos = divmod(scalar.value, 1000)
        in_micros = pa.time64("us") if pa.types.is_time(kind) else pa.duration("us")
        rounded = pa.scalar(micros, pa.timestamp("us", kind.tz) if pa.types.is_timestamp(kind) else in_micros)
        if not nanos:
            return _awkward(rounded)
        if pa.types.is_duration(kind):
            return f"{scalar.value} ns"
        whole, _, rest = rounded.as_py().isoformat(timespec="microseconds").partition(".")
        return f"{whole}.{rest[:6]}{nanos:03}{rest[6:]}"
    try:
        return as_json(scalar.as_py())
    except (ValueError, OverflowError):
        return scalar.cast(pa.string()).as_py()
