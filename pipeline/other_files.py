"""A file beside the input that a step reads, such as a test set."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field

from promptmill.core.fields import FilledText, Strict
from promptmill.core.validation import printable
from promptmill.files.reader import read_records
from promptmill.files.records import BadLine, InputError, Reading, column_key
from promptmill.pipeline.templates.columns import ABSENT, RowError, find_cell, is_blank, no_such_column


class OtherFile(Strict):
    file: FilledText = Field(description="Over HTTP, the id of an upload. In a recipe file or Python, a path.")
    column: FilledText | None = Field(None, description="Defaults to the step's own.")


class FileUse(NamedTuple):
    field: tuple[str | int, ...]  # the way from the step to the file's name
    file: str
    read: Callable[[Path, str], Iterable[Any]]  # takes its path and its name; raises InputError
    column: str | None = None

    def param(self, step_path: str) -> str:
        return step_path + "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in self.field)


class OtherCell(NamedTuple):
    place: str  # such as "line 3 of test.csv"
    value: Any


def cells_in(path: Path, filename: str, column: str) -> Iterator[OtherCell]:
    """Those that are filled. Raises InputError, since a row that went unread would go unnoticed."""
    reading, name = Reading(wanted=frozenset([column_key(column)]), text_column=column), printable(filename)
    columns, has_any = dict[str, None](), False
    try:
        for record in read_records(path, filename, reading):
            if isinstance(record, BadLine):
                raise InputError(str(record))
            if (cell := find_cell(record.fields, column)) is not ABSENT and not is_blank(cell):
                has_any = True
                yield OtherCell(f"line {record.line} of {name}", cell)
            elif not has_any:
                columns.update(dict.fromkeys(record.fields))
        if not has_any:
            is_missing = columns and find_cell(columns, column) is ABSENT
            raise no_such_column(column, columns) if is_missing else InputError(f"no row has anything in `{column}`")
    except (InputError, RowError) as error:
        raise InputError(f"{name}: {error.message}") from None
