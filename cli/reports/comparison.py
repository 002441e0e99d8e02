"""What `compare` prints."""

import shutil
from collections.abc import Iterator

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from promptmill.cli.messages import visible
from promptmill.cli.reports.dry_run import labelled
from promptmill.cli.reports.objects import print_lines
from promptmill.cli.wording import worded
from promptmill.client.connection import Object
from promptmill.client.reporting import counted
from promptmill.files.writer import cell_text

_SHOWN_ROWS = 20
_SHOWN_CHARS = 400
_MARKS = {"exact": ("✓ ", "green"), "within": ("✓ ", "green"), "wrong": ("✗ ", "red"), None: ("", "")}


def show_comparison(report: Object) -> None:
    rows = sorted(report["rows"], key=lambda row: row["is_same"])[:_SHOWN_ROWS]
    table = _table(sorted(rows, key=lambda row: row["row"]))
    Console(width=shutil.get_terminal_size((120, 24)).columns).print(table)
    print_lines(_summary(report))


def _table(rows: list[Object]) -> Table:
    has_known = any(row["known"] is not None for row in rows)
    has_judge = any(row.get("winner") for row in rows)
    titles = ["Input", *["Known"] * has_known, "A", "B", *["Judge"] * has_judge]
    columns = (Column(title, overflow="fold") for title in titles)
    table = Table(Column("Row", justify="right"), *columns, box=box.HORIZONTALS, show_edge=False, show_lines=True)
    for row in rows:
        cells = row["cells"]
        given = "\n".join(f"{name}: " * (len(cells) > 1) + cell_text(cell) for name, cell in cells.items())
        known = [_text(row["known"] or "")] * has_known
        judged = [_text(row.get("winner") or "failed")] * has_judge
        table.add_row(f"{row['row']:,}", _text(given), *known, *map(_answer, row["answers"]), *judged)
    return table


def _answer(answer: Object) -> Text:
    said = _text(answer["text"]) if (answer["text"] or "").strip() else None
    lack = "[failed]" if answer["text"] is None else "[empty]"
    confidence = "" if answer["confidence"] is None else f" {answer['confidence']:.0%}"
    return Text.assemble(_MARKS[answer["match"]], said or (lack, "dim"), (confidence, "dim"))


def _text(text: str) -> Text:
    """Not a plain string, in which the table would look for markup."""
    return Text(visible(text.strip()[:_SHOWN_CHARS]) + "…" * (len(text.strip()) > _SHOWN_CHARS))


def _summary(report: Object) -> Iterator[str]:
    rows = len(report["rows"])
    if rows > _SHOWN_ROWS:
        yield f"\nThe table has {_SHOWN_ROWS} of the rows, chosen first from those that differ; --json gives all."
    for side, score in zip(report["sides"], report["scores"] or [None] * 2, strict=True):
        yield f"\nSide {side['name']}"
        for name, value in {"model": side["model"], **side["settings"]}.items():
            yield labelled(name, "(none)" if value is None else cell_text(value))
        if score:
            yield labelled("right", _accuracy(score, report["known_rows"]))
    drawn = f", drawn from {report['input_rows']:,}" if report["input_rows"] > rows else ""
    yield f"\nThe answers are the same in {report['same_rows']:,} of {counted(rows, 'row')}{drawn}."
    if report["status"] != "completed":
        yield f"The batch is {report['status']}, so rows are missing."
    yield from map(worded, report["notices"])
    yield report["verdict"]


def _accuracy(score: Object, known_rows: int) -> str:
    low, high = score["interval"]
    line = f"{score['right']:,} of {known_rows:,}, {score['accuracy']:.0%} (95% interval: {low:.0%} to {high:.0%})"
    within = score["right"] - score["exact"]
    return line + f"; {within:,} of them only by holding the known answer among other words" * bool(within)
