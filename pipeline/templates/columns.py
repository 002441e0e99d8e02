"""Finding a row's cells by name, whatever the letter case and spacing of the header."""

from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import printable, suggestion
from promptmill.files.records import column_key
from promptmill.files.values import JSON_TYPES, as_json, is_vector

ABSENT: Any = object()
_SHOWN_COLUMNS = 20


class RowError(RequestError):
    """This input row cannot become a request."""


class Columns(Mapping[str, Any]):
    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields

    def __getitem__(self, name: str) -> Any:
        if (cell := find_cell(self._fields, name)) is ABSENT:
            raise KeyError(name)
        return cell

    def __iter__(self) -> Iterator[str]:
        return iter(self._fields)

    def __len__(self) -> int:
        return len(self._fields)


def find_cell(cells: Mapping[str, Any], name: str) -> Any:
    """ABSENT if there is no such column. Raises RowError if there are several. A vector is given as a list."""
    if (cell := cells.get(name, ABSENT)) is ABSENT:
        if not isinstance(name, str) or (column := _spelling(name, tuple(cells))) is None:
            return ABSENT
        cell = cells[column]
    return as_json(cell) if type(cell) not in JSON_TYPES and is_vector(cell) else cell


@lru_cache(maxsize=256)
def _spelling(name: str, columns: tuple[str, ...]) -> str | None:
    key = column_key(name)
    matches = [column for column in columns if column_key(column) == key]
    if len(matches) > 1:
        raise RowError(f"`{name}` could mean {matches[0]!r} or {matches[1]!r}; write it exactly as one of them")
    return matches[0] if matches else None


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def no_such_column(name: str, columns: Iterable[str], param: str | None = None) -> RowError:
    names = list(columns)
    listed = ", ".join(repr(column[:60]) for column in names[:_SHOWN_COLUMNS]) or "none"
    more = ", ..." if len(names) > _SHOWN_COLUMNS else ""
    key, keys = column_key(name), list(map(column_key, names))
    # Jinja reads {{ main-topic }} as a subtraction, so `name` may be only one word of the column.
    hint = suggestion(key, keys) or next((f" Did you mean `{k}`?" for k in keys if key in k.split("_")), "")
    message = printable(f"there is no column `{name}`.{hint} The columns are {listed}{more}.")
    return RowError(message, code="missing_column", param=param)
