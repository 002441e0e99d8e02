"""The first rows of a file, as a spec would turn them into prompts."""

from itertools import islice
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from promptmill.jobs.datasets.planning import NO_ROWS, read_prompts
from promptmill.jobs.datasets.prompts import Prompt, PromptMaker
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.jobs.formats.records import BadLine, InputError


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
    notices: list[str]


def preview(path: Path, filename: str, spec: DatasetSpec, rows: int) -> Preview:
    maker = PromptMaker(spec)
    reading = maker.reading()
    shown: list[PreviewRow] = []
    fault = None
    try:
        for record, item in islice(read_prompts(path, filename, spec, maker, reading), rows):
            fields = record.fields if record else None
            if isinstance(item, Prompt):
                request = item.request.model_dump(exclude_unset=True)
                shown.append({"line": item.record.line, "fields": fields, "request": request, **_told(None)})
            else:
                shown.append({"line": item.line, "fields": fields, "request": None, **_told(item)})
    except InputError as error:
        fault = BadLine.of(error)
    columns = list(dict.fromkeys(name for row in shown for name in row["fields"] or ()))
    if _is_openai(columns, spec):
        shown = [{**row, **_told(None)} if row["fields"] else row for row in shown]
        return {"format": "openai", "columns": columns, "rows": shown, "notices": reading.notices, **_told(fault)}
    fault = fault or (maker.missing_column(columns) if columns else None if shown else NO_ROWS)
    notices = reading.notices + maker.notices()
    return {"format": reading.input_format, "columns": columns, "rows": shown, "notices": notices, **_told(fault)}


def _told(fault: BadLine | None) -> Fault:
    _, error, code, param = fault or (None,) * 4
    return {"error": error, "code": code, "param": param}


def _is_openai(columns: list[str], spec: DatasetSpec) -> bool:
    has_envelope = "body" in columns and ("custom_id" in columns or {"method", "url"} <= set(columns))
    return has_envelope and not (spec.template or spec.prompt_column or {"prompt", "messages"} & set(columns))
