"""A recipe's steps as a table, and its dry run."""

import json
from collections.abc import Iterator
from io import BytesIO
from itertools import islice

from promptmill.cli.messages import INCOMPLETE, print_json
from promptmill.cli.reports.dry_run import labelled
from promptmill.cli.reports.objects import print_lines
from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.reporting import counted, duration
from promptmill.files.writer import cell_text

_SHOWN_ROWS = 3
_LOW_MASS = "The model seldom began its answer with a label. Name the labels, or ask for yes or no, in the prompt."
_EMPTY = {
    "empty_answer": "got an empty answer; `min_chars: 1` tries those again.",
    "empty_cell": "had an empty cell in the prompt; a `keep` step before it can leave those out.",
}


def funnel_lines(steps: list[Object]) -> Iterator[str]:
    yield from _table(steps, {"rows_in": "In", "rows_out": "Out", "generated": "Generated", "reused": "Reused"})
    for step in steps:
        if 2 * step["remarks"].get("low_mass", 0) > step["rows_out"]:
            yield f"{step['name']}: {_LOW_MASS}"
        for remark, advice in _EMPTY.items():
            if rows := step["remarks"].get(remark):
                yield f"{step['name']}: {counted(rows, 'row')} {advice}"


def _table(steps: list[Object], titles: dict[str, str]) -> Iterator[str]:
    width = max([4, *(len(step["name"]) for step in steps)])
    yield f"{'Step':<{width}}" + "".join(f"{title:>11}" for title in titles.values())
    for step in steps:
        notes = [
            f"{rows:,} {cause}"
            for kind in ("rejected", "failed", "remarks")
            for cause, rows in step.get(kind, {}).items()
        ]
        yield f"{step['name']:<{width}}{''.join(f'{step[name]:>11,}' for name in titles)}  {', '.join(notes)}".rstrip()


def show_dry_run(client: Client, batch_id: str, as_json: bool) -> int:
    """Returns the exit code."""
    manifest = client.get(f"{batch_path(batch_id)}/manifest")
    report = {
        "examples": _first_rows(client, batch_id, "dataset"),
        "rejected_examples": _first_rows(client, batch_id, "rejected"),
        "steps": manifest["steps"],
        "errors": manifest["errors"],
        "forecast": manifest.get("forecast"),
    }
    print_json(report) if as_json else print_lines(_described(report))
    return INCOMPLETE if report["errors"] or not report["forecast"] else 0


def _first_rows(client: Client, batch_id: str, kind: str) -> list[Object]:
    client.download(f"{batch_path(batch_id)}/export", lines := BytesIO(), rows=kind)
    lines.seek(0)
    return list(map(json.loads, islice(lines, _SHOWN_ROWS)))


def _described(report: Object) -> Iterator[str]:
    for title, rows in (("Row", report["examples"]), ("Rejected row", report["rejected_examples"])):
        for number, row in enumerate(rows, 1):
            yield f"{title} {number}"
            for name, value in row.items():
                if (name, value) != ("detail", None):
                    yield labelled(name, cell_text(value))
            yield ""
    yield from funnel_lines(report["steps"])
    for error in report["errors"]:
        yield f"{counted(error['rows'], 'row')} failed with {error['code']}, first at {error['first']}:"
        yield f"  {error['example']}"
    if expected := report["forecast"]:
        yield "\nThe whole, if the other rows go the same way:"
        yield from _table(expected["steps"], {"rows_in": "In", "rows_out": "Out", "cells": "Cells"})
        work = f"{counted(expected['cells'], 'cell')} and {counted(expected['generated_tokens'], 'token')}"
        time = f", in up to {duration(expected['seconds'])}" if expected["seconds"] else ""
        yield f"Forecast: about {counted(expected['rows'], 'row')} from {work}{time}. Cached cells take no time."
