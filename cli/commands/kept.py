"""`promptmill runs` and `promptmill clean`: what is kept on this machine, and removing it."""

import re
from datetime import UTC, datetime

import click

from promptmill.batches.run_folders import MustStay
from promptmill.cli.flags.client import json_option
from promptmill.cli.flags.settings import settings_options
from promptmill.cli.messages import INCOMPLETE, TERMINAL, print_json, say
from promptmill.cli.reports.objects import print_lines
from promptmill.cli.reports.table import moment, shortened, table
from promptmill.client.connection import Object
from promptmill.client.errors import BadInput
from promptmill.client.kept import Cells, Documents, Kept, Run, Weights, find_kept, named
from promptmill.client.reporting import counted
from promptmill.core.settings import Settings
from promptmill.core.sizes import size_text

_UNIT_S = {"second": 1, "minute": 60, "hour": 3600, "day": 86400, "week": 7 * 86400}
_AGE = re.compile(r"([0-9]{1,9}(?:\.[0-9]+)?) *([a-z]+)")
_RUN_COLUMNS = ("ID", "DATE", "STATE", "ROWS", "SIZE", "INPUT", "MODEL", "PROMPT")

folder_options = settings_options("data_dir", "cache_dir", refusal=BadInput)


@click.command()
@json_option
@folder_options
def runs(settings: Settings, as_json: bool) -> None:
    """List past runs, and the caches that they have filled."""
    found = find_kept(settings, TERMINAL)
    if as_json:
        kinds = {"runs": Run, "cells": Cells, "documents": Documents, "weights": Weights}
        print_json({name: [_as_json(kept) for kept in found if type(kept) is kind] for name, kind in kinds.items()})
        return
    if not any(isinstance(kept, Run) for kept in found):
        print_lines([f"There are no runs in {settings.data_dir}.", *[""] * bool(found)])
    print_lines(_lines(found))
    if found:
        say(f"\n{size_text(sum(kept.size_bytes for kept in found))} in all; `promptmill clean` frees it.")


@click.command()
@click.argument("ids", metavar="[ID]...", nargs=-1)
@click.option("--older-than", metavar="AGE", help="Remove what has not been used for this long, as 30d or 12h.")
@click.option("--all", "everything", is_flag=True, help="Remove every run, cached cell, document and packed weight.")
@click.option("--yes", "-y", is_flag=True, help="Do not ask first.")
@folder_options
def clean(settings: Settings, ids: tuple[str, ...], older_than: str | None, everything: bool, yes: bool) -> None:
    """Remove past runs, cached cells, converted documents and packed weights.

    `promptmill runs` lists each ID, and the ID `runs` stands for every run. Inputs, outputs and whatever is in use
    are left alone.
    """
    if bool(ids) + (older_than is not None) + everything != 1:
        raise BadInput("Say what to remove in one way: ids from `promptmill runs`, --older-than 30d, or --all.")
    found = find_kept(settings, TERMINAL, 0 if older_than is None else _age_s(older_than))
    chosen = list(dict.fromkeys(kept for name in ids for kept in _meant(found, name))) if ids else found
    unused = [kept for kept in chosen if not _stays(kept, kept.reason_to_stay())]
    if not unused:
        say("There is nothing to remove.")
    elif not (_is_agreed(unused, yes) and _remove(unused)):
        raise SystemExit(INCOMPLETE)
    raise SystemExit(INCOMPLETE if ids and unused != chosen else 0)


def _meant(found: list[Kept], name: str) -> list[Kept]:
    return [kept for kept in found if isinstance(kept, Run)] if name == "runs" else [named(found, name)]


def _age_s(text: str) -> float:
    age = _AGE.fullmatch(text.strip().lower())
    if not age or not (units := [unit_s for unit, unit_s in _UNIT_S.items() if f"{unit}s".startswith(age[2])]):
        raise BadInput(f"--older-than takes a number and a unit of s, m, h, d or w, as in 30d, and not {text!r}.")
    return float(age[1]) * units[0]


def _stays(kept: Kept, reason: object) -> bool:
    if reason:
        say(f"Keeping {kept.id}: {reason}.")
    return bool(reason)


def _is_agreed(unused: list[Kept], yes: bool) -> bool:
    print_lines([*_lines(unused), "", f"Removing these frees {size_text(sum(kept.size_bytes for kept in unused))}."])
    if unfinished := sum(isinstance(kept, Run) and kept.state in ("interrupted", "incomplete") for kept in unused):
        say(f"{counted(unfinished, 'unfinished run')} would have to start again from the first row.")
    if taught := [kept.id for kept in unused if isinstance(kept, Run) and kept.has_known_answers]:
        say(f"A copy of a person's answers goes with {', '.join(taught)}. Check that you still have the review files.")
    try:
        if yes or click.confirm("Remove them?", err=True):
            return True
        say("Nothing was removed.")
    except click.Abort:
        say("\nNothing was removed. With --yes there is no question.")
    return False


def _remove(unused: list[Kept]) -> bool:
    """Whether all of them went. One may have come into use while the user was asked."""
    freed_bytes, stayed = 0, 0
    for kept in unused:
        try:
            freed_bytes += kept.remove()
        except (MustStay, OSError) as error:
            stayed += _stays(kept, error)
    print_lines([f"Freed {size_text(freed_bytes)}."])
    return not stayed


def _lines(found: list[Kept]) -> list[str]:
    past = [_run_cells(kept) for kept in found if isinstance(kept, Run)]
    caches = [
        (kept.id, moment(kept.used_at), size_text(kept.size_bytes), _contents(kept))
        for kept in found
        if isinstance(kept, Cells | Documents | Weights)
    ]
    gap = [""] if past and caches else []
    return [*table(_RUN_COLUMNS, past), *gap, *table(("ID", "DATE", "SIZE", "CACHE"), caches)]


def _run_cells(run: Run) -> tuple[str, ...]:
    facts = run.facts
    rows = "-" if facts["rows"] is None else f"{facts['rows_done']:,}/{facts['rows']:,}"
    about = (shortened(facts["input"] or "-"), facts["model"] or "-")
    last = shortened(facts["prompt"] or "-") if facts["problem"] is None else facts["problem"]
    return run.id, moment(run.used_at), run.state, rows, size_text(run.size_bytes), *about, last


def _contents(kept: Cells | Documents | Weights) -> str:
    if isinstance(kept, Documents):
        return counted(kept.count, "converted document")
    if isinstance(kept, Cells):
        return f"{counted(kept.count, 'cached cell')} of recipes"
    return f"packed weights of {kept.model}" if kept.model else "packed weights"


def _as_json(kept: Kept) -> Object:
    date = datetime.fromtimestamp(kept.used_at, UTC).isoformat(timespec="seconds")
    fields: Object = {"id": kept.id, "date": date, "size_bytes": kept.size_bytes}
    match kept:
        case Run():
            fields |= {"state": kept.state, **kept.facts}
        case Cells() | Documents():
            fields["count"] = kept.count
        case Weights():
            fields["model"] = kept.model
    return fields
