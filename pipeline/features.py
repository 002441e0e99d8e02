"""The types of a dataset's columns, as a Hugging Face card states them.

Without them, `datasets` takes each type from the first split, and fails on a column that is empty there.
"""

from collections.abc import Iterable
from typing import Any

_DTYPES = {bool: "bool", int: "int64", float: "float64", str: "string"}
_MIXED = "mixed"


def features_of(rows: Iterable[dict[str, Any]], *, is_flat: bool) -> list[dict[str, Any]] | None:
    """None if a column's values share no type. `is_flat` says that lists and objects are written as text."""
    columns: dict[str, Any] = {}
    for row in rows:
        for name, cell in row.items():
            columns[name] = _widened(columns.get(name), "" if is_flat and isinstance(cell, list | dict) else cell)
    return None if _is_mixed(columns) else _stated(columns)["struct"]


def _widened(known: Any, value: Any) -> Any:
    """A type is None, a dtype, a list of one type, or a dict of them."""
    if value is None:
        return known
    if isinstance(value, list) and isinstance(known := known or [None], list):
        for item in value:
            known[0] = _widened(known[0], item)
        return known
    if isinstance(value, dict) and value and (known is None or (isinstance(known, dict) and {*known} == {*value})):
        return {name: _widened(known and known[name], member) for name, member in value.items()}
    own = _MIXED if type(value) is int and abs(value) >= 2**63 else _DTYPES.get(type(value), _MIXED)
    if known in (None, own):
        return own
    return "float64" if [known, own] in (["int64", "float64"], ["float64", "int64"]) else _MIXED


def _is_mixed(known: Any) -> bool:
    inner = known.values() if isinstance(known, dict) else known if isinstance(known, list) else ()
    return known == _MIXED or any(map(_is_mixed, inner))


def _stated(known: Any) -> dict[str, Any]:
    if isinstance(known, dict):
        return {"struct": [{"name": name, **_stated(member)} for name, member in known.items()]}
    if isinstance(known, list):
        item = _stated(known[0])
        return {"list": item.get("dtype") or item.get("struct") or item}
    return {"dtype": known or "null"}
