"""Where a new review file goes. One that a person has filled in is never replaced."""

from itertools import count
from pathlib import Path

from promptmill.files.reader import read_records
from promptmill.files.records import BadLine, InputError, Reading
from promptmill.pipeline.learning.review_file import read_known
from promptmill.pipeline.survey import file_sha256


def review_path(stem: Path, columns: list[str], hashes_read: set[str]) -> Path:
    """The first of STEM.csv, STEM-2.csv and so on that holds nobody's work. `columns` are the new file's."""
    paths = (Path(f"{stem}{f'-{number}' * (number > 1)}.csv") for number in count(1))
    return next(
        path
        for path in paths
        if not path.exists() or (_is_blank(path, columns) and file_sha256(path) not in hashes_read)
    )


def _is_blank(path: Path, columns: list[str]) -> bool:
    """A column that somebody has added may hold answers too."""
    try:
        records = read_records(path, path.name, Reading())
        has_other_columns = any(isinstance(own, BadLine) or own.fields.keys() - {*columns} for own in records)
        return not (has_other_columns or any(read_known(path, path.name)))
    except (InputError, OSError):
        return False
