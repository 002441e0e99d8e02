"""The rows that enter a recipe."""

import heapq
from collections.abc import Iterator
from contextlib import closing
from itertools import count
from pathlib import Path

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import printable
from promptmill.files.reader import read_records
from promptmill.files.records import (
    BadLine,
    InputError,
    Reading,
    Record,
    check_column_count,
    column_key,
)
from promptmill.pipeline.comparison import Comparison
from promptmill.pipeline.dataset import InputSpec
from promptmill.pipeline.planning import NO_ROWS, InputReport, InputSummary, file_sha256
from promptmill.pipeline.rows import Origin, Row, identity, scratch_table
from promptmill.pipeline.spec import Recipe

_REMEMBERED_BYTES = 2**16  # a smaller file is read once, however many rounds a target takes
_SEEN = "CREATE TABLE seen (content TEXT PRIMARY KEY, times INTEGER) WITHOUT ROWID"
_SEE = "INSERT INTO seen VALUES (?, 0) ON CONFLICT (content) DO UPDATE SET times = times + 1 RETURNING times"


def check_input(recipe: Recipe, path: Path | None, filename: str, comparison: Comparison | None = None) -> InputReport:
    """Reads the whole file. Raises RequestError where the recipe does not fit its columns, or needs a file."""
    if path is None:
        if recipe.needs_input:
            message = "The recipe needs an input, as its first step is not `sample`."
            raise RequestError(message, param="recipe.steps[0]", code="missing_required_parameter")
        recipe.check_columns([])
        return InputReport(InputSummary("", ""))
    report = InputReport(InputSummary(printable(filename), file_sha256(path)))
    summary, reading, columns = report.summary, _reading(recipe), dict[str, None]()
    try:
        for record in _records(recipe, path, filename, reading):
            if isinstance(record, BadLine):
                report.add_bad_line(record)
                continue
            if comparison:
                comparison.check_prompts(record)
            summary.rows += 1
            columns.update(dict.fromkeys(record.fields))
            check_column_count(len(columns))
    except InputError as error:
        report.errors.append(BadLine.of(error))
        return report
    summary.format, summary.columns, summary.notices = (
        reading.input_format,
        list(map(printable, columns)),
        reading.notices,
    )
    if summary.rows:
        (comparison or recipe).check_columns(summary.columns)
    elif not report.errors:
        report.errors.append(NO_ROWS)
    report.forgive(recipe.input or InputSpec())
    return report


def source_rows(recipe: Recipe, path: Path | None, filename: str, *, goes_round: bool) -> Iterator[Row]:
    """Without a file, one empty row, from which `sample` makes the others."""
    is_small = path is None or path.stat().st_size <= _REMEMBERED_BYTES
    drawn = _drawn_ids(recipe, path, filename) if recipe.draw else None

    def one_round() -> Iterator[Row]:
        return (row for row in _identified(recipe, path, filename) if drawn is None or row.id in drawn)

    remembered = list(one_round()) if is_small and goes_round else None
    for number in count() if goes_round else [0]:
        for row in remembered or one_round():
            yield Row(
                identity(row.id, "round", number) if number else row.id, dict(row.cells), row.origin, chars=row.chars
            )
        yield Row("", {}, ends_round=True)


def _drawn_ids(recipe: Recipe, path: Path | None, filename: str) -> set[str]:
    """By content and not by position, so a larger draw holds a smaller one, whose cells are cached."""
    ids = (row.id for row in _identified(recipe, path, filename))
    return set(heapq.nsmallest(recipe.draw or 0, ids, key=lambda row_id: identity(recipe.seed, row_id)))


def _identified(recipe: Recipe, path: Path | None, filename: str) -> Iterator[Row]:
    if path is None:
        yield Row("", {})
        return
    with closing(scratch_table(_SEEN)) as seen:
        records = _records(recipe, path, filename, _reading(recipe))
        for position, record in enumerate(records):
            if isinstance(record, BadLine):
                continue
            line, fields = record
            content = identity(fields)
            (earlier,) = seen.execute(_SEE, (content,)).fetchone()
            row_id = identity(content, "copy", earlier) if earlier else content
            yield Row(row_id, fields, Origin(position, line), chars=len(str(fields)))


def _reading(recipe: Recipe) -> Reading:
    names = recipe.columns_read() or []
    reading = (recipe.input or InputSpec()).reading(frozenset(map(column_key, names)), names[0] if names else "text")
    reading.wants_all = recipe.output is None or recipe.columns_read() is None
    return reading


def _records(recipe: Recipe, path: Path, filename: str, reading: Reading) -> Iterator[Record | BadLine]:
    spec, counted = recipe.input or InputSpec(), 0
    for record in read_records(path, filename, reading):
        yield record
        counted += isinstance(record, Record) or not spec.skip_invalid
        if counted == spec.limit:
            return
