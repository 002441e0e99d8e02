"""The first rows of a file, as a spec would turn them into prompts."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from promptmill.files.records import BadLine, InputError, Record
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.planning import NO_ROWS, InputReport, InputSummary, add_notices, read_prompts, survey
from promptmill.pipeline.prompts import Prompt, PromptMaker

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
    maker = PromptMaker(spec)
    reading = maker.reading()
    report = InputReport(InputSummary(filename, "", label_columns=spec.label_columns))
    shown: list[PreviewRow] = []

    def items() -> Iterator[tuple[Record | None, Prompt | BadLine]]:
        for record, item in islice(read_prompts(path, filename, spec, maker, reading), CHECKED_ROWS):
            if len(shown) < rows:
                shown.append(_row(record, item))
            yield record, item

    fault = None
    try:
        survey(items(), report)
    except InputError as error:
        fault = BadLine.of(error)
    columns = report.summary.columns or list(dict.fromkeys(name for row in shown for name in row["fields"] or ()))
    if _is_openai(columns, spec):
        file_format: str | None = "openai"
        shown = [{**row, **_told(None)} if row["fields"] else row for row in shown]
        notices, invalid_lines = reading.notices, []
    else:
        fault = fault or (maker.missing_column(columns) if columns else None if shown else NO_ROWS)
        add_notices(report.summary, maker, reading)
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


def _row(record: Record | None, item: Prompt | BadLine) -> PreviewRow:
    fields = record.fields if record else None
    if isinstance(item, BadLine):
        return {"line": item.line, "fields": fields, "request": None, **_told(item)}
    request = item.request.model_dump(exclude_unset=True)
    return {"line": item.record.line, "fields": fields, "request": request, **_told(None)}


def _told(fault: BadLine | None) -> Fault:
    _, error, code, param = fault or (None,) * 4
    return {"error": error, "code": code, "param": param}


def _is_openai(columns: list[str], spec: DatasetSpec) -> bool:
    has_envelope = "body" in columns and ("custom_id" in columns or {"method", "url"} <= set(columns))
    return has_envelope and not (spec.template or spec.prompt_column or {"prompt", "messages"} & set(columns))
