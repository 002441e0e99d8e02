"""The first rows of a file, as a spec would turn them into prompts."""

from itertools import islice
from pathlib import Path
from typing import Any

from typing_extensions import TypedDict

from promptmill.jobs.datasets.planning import read_prompts
from promptmill.jobs.datasets.prompts import Prompt, PromptMaker
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.jobs.formats.records import InputError


class PreviewRow(TypedDict):
    line: int | None
    fields: dict[str, Any] | None
    request: dict[str, Any] | None  # with `prompt` or `messages`
    error: str | None


class Preview(TypedDict):
    format: str | None  # "openai" for an OpenAI batch file, which makes a batch without `dataset`
    columns: list[str]
    rows: list[PreviewRow]
    error: str | None  # a fault of the file as a whole
    notices: list[str]


def preview(path: Path, filename: str, spec: DatasetSpec, rows: int) -> Preview:
    maker = PromptMaker(spec)
    reading = maker.reading()
    shown: list[PreviewRow] = []
    error = None
    try:
        for record, item in islice(read_prompts(path, filename, spec, maker, reading), rows):
            fields = record.fields if record else None
            if isinstance(item, Prompt):
                request = item.request.model_dump(exclude_unset=True)
                shown.append({"line": item.record.line, "fields": fields, "request": request, "error": None})
            else:
                shown.append({"line": item.line, "fields": fields, "request": None, "error": item.message})
    except InputError as fault:
        error = str(fault)
    columns = list(dict.fromkeys(name for row in shown for name in row["fields"] or ()))
    if _is_openai(columns, spec):
        shown = [{**row, "error": None} if row["fields"] else row for row in shown]
        return {"format": "openai", "columns": columns, "rows": shown, "error": error, "notices": reading.notices}
    error = error or (maker.missing_column(columns) if columns else None if shown else "the file has no rows")
    notices = reading.notices + maker.notices()
    return {"format": reading.input_format, "columns": columns, "rows": shown, "error": error, "notices": notices}


def _is_openai(columns: list[str], spec: DatasetSpec) -> bool:
    has_envelope = "body" in columns and ("custom_id" in columns or {"method", "url"} <= set(columns))
    return has_envelope and not (spec.template or spec.prompt_column or {"prompt", "messages"} & set(columns))
