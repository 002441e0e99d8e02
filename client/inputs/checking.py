"""Checking an input in full on this machine, before any service sees it."""

import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TypeVar

from promptmill.client.errors import BadInput
from promptmill.client.inputs.folder import FILENAME, holds_documents, pack_documents
from promptmill.client.inputs.openai import check_openai_input
from promptmill.client.inputs.own_output import is_own_table
from promptmill.client.inputs.rows import Input
from promptmill.client.reporting import Reporter, counted, line_ranges
from promptmill.core.validation import printable
from promptmill.pipeline.dataset import DatasetSpec, InputSpec
from promptmill.pipeline.preview import preview
from promptmill.pipeline.survey import InputReport
from promptmill.pipeline.translation import check_dataset

DEFAULT_SEED = 0
_ROWS_THAT_TELL_THE_KIND = 20


Checked = TypeVar("Checked", bound=Input)
Spec = TypeVar("Spec", bound=InputSpec)


def checked_input(
    name: str, spec: DatasetSpec, reporter: Reporter, cache_dir: Path | None = None
) -> AbstractContextManager[Input]:
    if spec.seed is None:
        spec = spec.model_copy(update={"seed": DEFAULT_SEED})
    return read_input(name, spec, _check, reporter, cache_dir)


@contextmanager
def read_input(
    name: str,
    spec: Spec,
    check: Callable[[Path, str, Spec, Path], tuple[Checked, InputReport]],
    reporter: Reporter,
    cache_dir: Path | None,
    *,
    is_chunked: bool = False,
) -> Iterator[Checked]:
    """The name is that of a file or a folder, or - for standard input. `check` is always given a regular file."""
    if name == "-" and sys.stdin.isatty():
        reporter.note("Reading prompts from the keyboard; Ctrl-D ends them.")
    with tempfile.TemporaryDirectory(prefix="promptmill-input-") as folder:
        try:
            if name != "-" and holds_documents(Path(name), spec.input_format, is_chunked=is_chunked):
                path = Path(folder, FILENAME)
                pack_documents(Path(name), path, spec.encoding, spec.skip_invalid, reporter, cache_dir)
                spec = spec.model_copy(update={"encoding": None}) if spec.encoding else spec  # the copy is UTF-8
            else:
                path = _as_regular_file(name, Path(folder))
                spec = spec.model_copy(update={"own_output": True}) if is_own_table(path) else spec
            filename = printable(path.name)
            with reporter.progress() as show:
                show(0, 0, "checking the input")
                checked, report = check(path, filename, spec, Path(folder))
        except OSError as error:
            raise BadInput(f"Cannot read {error.filename or name}: {error.strerror}.") from None
        _tell(report, "standard input" if name == "-" else name, reporter)
        yield checked


def _check(path: Path, filename: str, spec: DatasetSpec, folder: Path) -> tuple[Input, InputReport]:
    if preview(path, filename, spec, _ROWS_THAT_TELL_THE_KIND)["format"] == "openai":
        return check_openai_input(path, filename, spec, folder)
    report = check_dataset(spec, path, filename)
    return Input(path, spec, report.summary), report


def _as_regular_file(name: str, folder: Path) -> Path:
    """The input is read more than once, which a pipe does not allow."""
    if name != "-" and stat.S_ISREG(Path(name).stat().st_mode):
        return Path(name)
    with sys.stdin.buffer if name == "-" else Path(name).open("rb") as source, (folder / "stdin").open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return folder / "stdin"


def _tell(report: InputReport, name: str, reporter: Reporter) -> None:
    summary = report.summary
    for notice in summary.notices:
        reporter.note(notice)
    for fault in [str(error) for error in report.errors if error.line is not None] or summary.invalid_lines:
        reporter.say(f"{name}, {fault}")
    if report.unlisted_lines:
        reporter.say(f"{name}, more bad lines: {line_ranges(report.unlisted_lines)}")
    if whole_file := [error.message for error in report.errors if error.line is None]:
        raise BadInput(f"{name}: {whole_file[0].rstrip('.')}.")
    bad_lines = counted(summary.invalid_rows, "bad line")
    if report.errors:
        advice = f" Fix that, or set `dataset.skip_invalid` to run the other {summary.rows:,}." if summary.rows else ""
        raise BadInput(f"{name} has {bad_lines}, so nothing was started.{advice}")
    if summary.invalid_rows:
        reporter.note(f"Skipping {bad_lines}.")
