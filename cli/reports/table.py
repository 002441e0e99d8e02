"""Lists in columns."""

import time
from collections.abc import Iterator, Sequence

from rich.cells import cell_len, set_cell_size

from promptmill.cli.messages import visible

_LONGEST_CHARS = 48


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    """One line for each row, whatever its cells hold, and nothing if there are no rows."""
    lines = [[visible(" ".join(cell.split())) for cell in row] for row in (header, *rows)] if rows else []
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        yield "  ".join(map(set_cell_size, line, widths)).rstrip()


def shortened(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= _LONGEST_CHARS else f"{text[: _LONGEST_CHARS - 3]}..."


def moment(unix_s: float) -> str:
    """In local time."""
    return time.strftime("%Y-%m-%d %H:%M", time.localtime(unix_s))
