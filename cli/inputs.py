"""The input of `run` and `submit`, checked in full on this machine before any service sees it."""

import shutil
import stat
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

from promptmill.cli.dataset_options import DEFAULT_SEED
from promptmill.cli.messages import BadInput, counted, note, say, visible
from promptmill.cli.progress import display
from promptmill.jobs.core.requests import JobRequest
from promptmill.jobs.core.validation import printable
from promptmill.jobs.datasets.planning import InputReport, InputSummary, check_input, seeded, valid_prompts
from promptmill.jobs.datasets.preview import preview
from promptmill.jobs.datasets.spec import DatasetSpec

_ROWS_THAT_TELL_THE_KIND = 20


class InputRow(NamedTuple):
    line: int
    request: JobRequest  # for its first answer, with that answer's seed
    answers: int


@dataclass
class Input:
    """A file of rows, which the service turns into requests by `spec`."""

    path: Path
    spec: DatasetSpec
    summary: InputSummary
    model: str | None = None  # one that the file itself names

    def batch_fields(self, model: str) -> dict[str, Any]:
        return {"dataset": self.spec.model_dump(mode="json", exclude_unset=True) | {"model": model}}

    def identity(self, model: str) -> list[Any]:
        """What two runs share if one can resume the other."""
        spec = self.spec.model_dump(mode="json", exclude_unset=True)
        return [self.summary.sha256, self.summary.filename, spec, model]

    def rows(self) -> Iterator[InputRow]:
        position = 0
        for prompt in valid_prompts(self.path, self.summary.filename, self.spec):
            yield InputRow(prompt.record.line, seeded(prompt, position, 0, self.spec.seed or 0), prompt.samples)
            position += prompt.samples


@contextmanager
def checked_input(name: str, spec: DatasetSpec) -> Iterator[Input]:
    if spec.seed is None:
        spec = spec.model_copy(update={"seed": DEFAULT_SEED})
    with tempfile.TemporaryDirectory(prefix="promptmill-input-") as folder:
        try:
            path = _as_regular_file(name, Path(folder))
            filename = printable(Path(name).name) if path == Path(name) else "stdin"
            with display() as show:
                show(0, 0, "checking the input")
                checked, report = _check(path, filename, spec, Path(folder))
        except OSError as error:
            raise BadInput(visible(f"Cannot read {name}: {error.strerror}.")) from None
        _tell(report, "standard input" if name == "-" else name)
        yield checked


def _check(path: Path, filename: str, spec: DatasetSpec, folder: Path) -> tuple[Input, InputReport]:
    if preview(path, filename, spec, _ROWS_THAT_TELL_THE_KIND)["format"] == "openai":
        from promptmill.cli.openai_input import check_openai_input

        return check_openai_input(path, filename, spec, folder)
    report = check_input(path, filename, spec)
    return Input(path, spec, report.summary), report


def _as_regular_file(name: str, folder: Path) -> Path:
    """The input is read more than once, which a pipe does not allow."""
    if name != "-" and stat.S_ISREG(Path(name).stat().st_mode):
        return Path(name)
    if name == "-" and sys.stdin.isatty():
        note("Reading prompts from the keyboard; Ctrl-D ends them.")
    with sys.stdin.buffer if name == "-" else Path(name).open("rb") as source, (folder / "stdin").open("wb") as copy:
        shutil.copyfileobj(source, copy)
    return folder / "stdin"


def _tell(report: InputReport, name: str) -> None:
    summary = report.summary
    for notice in summary.notices:
        note(notice)
    for fault in [str(error) for error in report.errors if error.line is not None] or summary.invalid_lines:
        say(f"{name}, {fault}")
    if report.unlisted_lines:
        say(f"{name}, more bad lines: {line_ranges(report.unlisted_lines)}")
    if whole_file := [error.message for error in report.errors if error.line is None]:
        raise BadInput(visible(f"{name}: {whole_file[0].rstrip('.')}."))
    bad_lines = counted(summary.invalid_rows, "bad line")
    if report.errors:
        advice = f" Fix that, or pass --skip-invalid to run the other {summary.rows:,}." if summary.rows else ""
        raise BadInput(visible(f"{name} has {bad_lines}, so nothing was started.{advice}"))
    if summary.invalid_rows:
        note(f"Skipping {bad_lines}.")


def line_ranges(lines: Iterable[int]) -> str:
    """As in 3, 7-9, 12."""
    ranges = []
    for _, run in groupby(enumerate(lines), key=lambda pair: pair[1] - pair[0]):
        first = last = next(run)[1]
        for _, line in run:  # noqa: B031
            last = line
        ranges.append(str(first) if first == last else f"{first}-{last}")
    return ", ".join(ranges)
