"""What the commands say on standard error, how they show progress, and their exit codes."""

import functools
import json
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from promptmill.cli.wording import worded
from promptmill.client.reporting import Reporter, Show

INCOMPLETE = 1  # the work ran, but rows failed or the target was missed
BAD_INPUT = 2
NO_SERVICE = 3
INTERRUPTED = 130

_FIRST_LOG_S = 2
_LOG_EVERY_S = 10
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def visible(text: str) -> str:
    """Users' and models' text must not steer the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str) -> None:
    click.echo(visible(worded(text)), file=sys.stderr)  # looked up now, since a progress bar redirects it


@functools.cache
def note(text: str) -> None:
    """Each is said once."""
    say(f"Note: {text}")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def _progress_line(done: int, total: int, text: str) -> str:
    return f"{done:,}/{total:,} rows, {text}" if total else text


@contextmanager
def _display() -> Iterator[Show]:
    """A bar on a terminal; elsewhere a line now and then, which suits a log."""
    if not sys.stderr.isatty():
        logged_at = [time.monotonic() - _LOG_EVERY_S + _FIRST_LOG_S]

        def log(done: int, total: int, text: str) -> None:
            if time.monotonic() - logged_at[0] >= _LOG_EVERY_S:
                logged_at[0] = time.monotonic()
                say(_progress_line(done, total, text))

        yield log
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn

    columns = (SpinnerColumn(), BarColumn(24), TextColumn("{task.description}", markup=False))
    with Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=False, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, text: bar.update(
            task, completed=done, total=total or None, description=_progress_line(done, total, text)
        )


TERMINAL = Reporter(say, note, _display)
