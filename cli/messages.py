"""What the dataset and client commands say on standard error, and their exit codes."""

import functools
import json
import re
import sys
from typing import Any

import click

INCOMPLETE = 1  # the work ran, but rows failed or the target was missed
BAD_INPUT = 2
NO_SERVICE = 3
INTERRUPTED = 130

_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class BadInput(click.ClickException):
    exit_code = BAD_INPUT


class NoService(click.ClickException):
    exit_code = NO_SERVICE


def visible(text: str) -> str:
    """Users' and models' text must not steer the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def say(text: str) -> None:
    click.echo(visible(text), file=sys.stderr)  # looked up now, since a progress bar redirects it


@functools.cache
def note(text: str) -> None:
    """Each is said once."""
    say(f"Note: {text}")


def print_json(value: Any) -> None:
    click.echo(json.dumps(value))


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s" if seconds < 10 else f"{seconds:.0f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
