"""The first rows of a file, as a spec would turn them into prompts."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from promptmill.files.records import BadLine
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.inputs import Entry, entries, reading_for
from promptmill.pipeline.survey import InputReport, InputSummary, survey
from promptmill.pipeline.translation import dataset_notices, misfit_of, recipe_of

CHECKED_ROWS = 200


class Fault(TypedDict):
    error: str | None
    code: str | None
    param: str | None


class PreviewRow(Fault):
    line: int | None
    fields: dict[str, Any] | None
    request: dict[str, Any] | None  # with `prompt` or `messages`


class Preview(Fault):
    """Its `error` is a fault of the file as a whole."""

    format: str | None  # "openai" for an OpenAI batch file, which makes a batch without `dataset`
    columns: list[str]
    rows: list[PreviewRow]
    notices: list[str]  # this and the next are about the first CHECKED_ROWS
    invalid_lines: list[str]


def preview(path: Path, filename: str, spec: DatasetSpec, rows: int) -> Preview:
    recipe = recipe_of(spec)
    reading, shown = reading_for(recipe), list[PreviewRow]()

    def first_entries() -> Iterator[Entry]:
        for entry in islice(entries(recipe, path, filename, reading), CHECKED_ROWS):
            if len(shown) < rows:
                shown.append(_row(entry))
            yield entry

    report = survey(first_entries(), reading, InputReport(InputSummary(filename, "")))
    fault = next((error for error in report.errors if error.line is None), None)
    columns = report.summary.columns or list(dict.fromkeys(name for row in shown for name in row["fields"] or ()))
    if _is_openai(columns, spec):
        file_format: str | None = "openai"
        shown = [{**row, **_told(None)} if row["fields"] else row for row in shown]
        notices, invalid_lines = reading.notices, []
    else:
        fault = fault or (misfit_of(spec, columns) if columns else None)
        report.summary.notices += dataset_notices(spec, report.summary)
        file_format, notices = reading.input_format, report.summary.notices
        invalid_lines = [] if fault else list(map(str, report.errors))
    return {
        "format": file_format,
        "columns": columns,
        "rows": shown,
        "notices": notices,
        "invalid_lines": invalid_lines,
        **_told(fault),
    }


def _row(entry: Entry) -> PreviewRow:
    record, fault, asked = entry
    request = asked.request.model_dump(exclude_unset=True) if asked else None
    line, fields = record or (fault.line if fault else None, None)
    return {"line": line, "fields": fields, "request": request, **_told(fault)}


def _told(fault: BadLine | None) -> Fault:
    _, error, code, param = fault or (None,) * 4
    return {"error": error, "code": code, "param": param}


def _is_openai(columns: list[str], spec: DatasetSpec) -> bool:
    has_envelope = "body" in columns and ("custom_id" in columns or {"method", "url"} <= set(columns))
    return has_envelope and not (spec.template or spec.prompt_column or {"prompt", "messages"} & set(columns))
