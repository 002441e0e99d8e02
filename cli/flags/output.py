"""The flags that say where a dataset goes."""

import os
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from promptmill.cli.flags.settings import Command
from promptmill.client.errors import BadInput
from promptmill.client.outputs import Output, check_output
from promptmill.client.paths import user_path
from promptmill.files.writer import FileFormat

_FORMATS = get_args(FileFormat)
_BY_SUFFIX = {f".{name}": name for name in _FORMATS} | {".ndjson": "jsonl"}


def output_options(command: Command) -> Command:
    for option in (
        click.option("--drop-cut-off", is_flag=True, help="Leave out every row whose answer is cut off or empty."),
        click.option("--keep-cut-off", is_flag=True, help="Keep such rows even where no column marks them."),
        click.option("--schema-columns", is_flag=True, help="Add a column for each field of a JSON answer."),
        click.option(
            "--format",
            "output_format",
            type=click.Choice([*_FORMATS, "chat"]),
            help="Default: by the extension. `chat` writes conversations for fine-tuning.",
        ),
        click.option("-o", "--output", metavar="FILE", help="The dataset to write, or - for standard output."),
    ):
        command = option(command)
    return command


def report_options(command: Command) -> Command:
    by = click.option("--report-by", metavar="COLUMN", help="Write a report, with means for each value of this column.")
    return click.option("--report", is_flag=True, help="Write OUT.report.html, with charts and sample rows.")(
        by(command)
    )


def with_report(output: Output | None, report: bool, report_by: str | None) -> Output | None:
    if not report and report_by is None:
        return output
    if not (output and output.is_file):
        raise BadInput("A report is written beside the output, so name a file, as in -o out.jsonl.")
    return replace(output, report=True, report_by=report_by)


def checked_output(
    name: str,
    output_format: str | None,
    schema_columns: bool,
    as_json: bool,
    drop_cut_off: bool = False,
    keep_cut_off: bool = False,
    *,
    inputs: list[str],
) -> Output:
    if name == "-" and as_json:
        raise BadInput("--json and -o - both need standard output; write the dataset to a file.")
    path = None if name == "-" else user_path(name)
    suffix = Path(name.lower().removesuffix(".gz")).suffix
    file_format = output_format if output_format in _FORMATS else _BY_SUFFIX.get(suffix)
    if file_format is None and suffix and not output_format:
        raise BadInput(f"Cannot tell the format of {name}; end it in {', '.join(_BY_SUFFIX)} or pass --format.")
    if schema_columns and output_format == "chat":
        raise BadInput("--schema-columns does not apply to --format chat.")
    if drop_cut_off and keep_cut_off:
        raise BadInput("Give --drop-cut-off or --keep-cut-off, not both.")
    if path and (os.path.isdir(path) or name.endswith("/")):  # noqa: PTH112 - Path.is_dir raises for too long a name
        raise BadInput(f"Cannot write {name}: it is a folder.")
    output = Output(path, file_format or "jsonl", output_format == "chat", schema_columns, drop_cut_off, keep_cut_off)
    check_output(output, inputs)
    return output
