"""Cells as Arrow columns, from which they can be read again as they were."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from promptmill.files.shapes import Shape, Vector
from promptmill.files.values import json_text

# On a field whose structs were not padded: a null among their members was there before.
UNPADDED = {b"promptmill": b"unpadded"}
_SCALARS = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}


def field_of(name: str, shape: Shape) -> Any:
    if not shape.is_uniform:
        if shape.kinds == {list} and shape.item and shape.item.kinds == {dict}:
            return pa.field(name, pa.list_(pa.json_()))
        return pa.field(name, pa.string() if shape.kinds <= _SCALARS.keys() else pa.json_())
    kind = _type_of(shape) if shape.kinds else pa.string()
    return pa.field(name, kind, metadata=UNPADDED if "struct<" in str(kind) else None)


def _type_of(shape: Shape) -> Any:
    if shape.members:
        return pa.struct({name: _type_of(member) for name, member in shape.members.items()})
    if shape.item:
        return pa.list_(_type_of(shape.item))
    if Vector in shape.kinds:
        length, *others = shape.vector_lengths
        return pa.list_(pa.float32(), length if length and not others else -1)
    return _SCALARS[float if float in shape.kinds else next(iter(shape.kinds))] if shape.kinds else pa.null()


def column_of(values: list[Any], kind: Any) -> Any:
    """`kind` is the type of the `field_of` these values, or of more than these."""
    if kind == pa.string():
        return pa.array([each if each is None or isinstance(each, str) else json_text(each) for each in values], kind)
    if kind == pa.json_():
        return pa.array(_json_texts(values), pa.string()).cast(kind)
    if kind == pa.list_(pa.json_()):
        return pa.array([value and _json_texts(value) for value in values], pa.list_(pa.string())).cast(kind)
    if pa.types.is_fixed_size_list(kind) and values:
        blank = np.zeros(kind.list_size, np.float32)
        numbers = np.concatenate([blank if value is None else value for value in values])
        return pa.FixedSizeListArray.from_arrays(numbers, type=kind, mask=pa.array([each is None for each in values]))
    return pa.array(values, kind)


def _json_texts(values: list[Any]) -> list[str | None]:
    return [None if value is None else json_text(value) for value in values]


def taken(column: Any, positions: Sequence[int]) -> Any:
    """Arrow has no `take` for some types, such as views and run ends, but it can slice all of them."""
    try:
        return column.take(pa.array(positions, pa.int64()))
    except pa.ArrowNotImplementedError:
        runs = (list(run) for _, run in groupby(enumerate(positions), lambda pair: pair[1] - pair[0]))
        parts = [column[:0], *(column.slice(run[0][1], len(run)) for run in runs)]
        if isinstance(column, pa.ChunkedArray):
            return pa.chunked_array([chunk for part in parts for chunk in part.chunks], column.type)
        return pa.concat_arrays(parts)
