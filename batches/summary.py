"""A batch's errors by cause, and histograms of its rows. Both stay quick however many rows it has."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from typing_extensions import TypedDict

from promptmill.batches.export import ROW_CANCELLED
from promptmill.batches.kinds.registry import kind_of
from promptmill.core.records import Batch, BatchJob
from promptmill.ledger import rows
from promptmill.ledger.database import Connection

SAMPLE_RUNS = 50
RUN_ROWS = 20
MOST_BINS = 20
_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens")
_TIMINGS = ("queue_s", "prefill_s", "decode_s", "tokens_per_s")


class Cause(TypedDict):
    code: str
    rows: int
    example: str


class Bin(TypedDict):
    start: float
    end: float  # not included
    rows: int


class Summary(TypedDict):
    errors: list[Cause]
    sampled_rows: int
    finish_reasons: dict[str, int]
    histograms: dict[str, list[Bin]]


def summary_of(connection: Connection, batch: Batch) -> Summary:
    """The errors are counted in full. The rest describes completed rows, sampled evenly over the run."""
    values: dict[str, list[float]] = {name: [] for name in (*_TOKEN_COUNTS, *_TIMINGS)}
    reasons: Counter[str] = Counter()
    for row in _sample(connection, batch):
        if row.state == "completed":
            reasons.update(choice.finish_reason for choice in row.choices)
            measured = vars(row.usage) | (row.timings or {})
            for name, found in values.items():
                found.append(measured[name] or 0)
    return {
        "errors": _causes(connection, batch),
        "sampled_rows": len(values["prompt_tokens"]),
        "finish_reasons": dict(reasons.most_common()),
        "histograms": {name: histogram(found, whole=name in _TOKEN_COUNTS) for name, found in values.items()},
    }


def _causes(connection: Connection, batch: Batch) -> list[Cause]:
    """They add up to `request_counts.failed`. A row that was cancelled as it ran has its text so far, and no error."""
    kind = kind_of(batch)
    _, _, unfinished = kind.request_counts()
    errors = list(rows.errors_by_code(connection, batch.id))
    if (others := unfinished - sum(count for _, count in errors)) > 0:
        errors.append((ROW_CANCELLED, others))
    errors.sort(key=lambda found: -found[1])
    return [{"code": error["code"], "rows": count, "example": error["message"]} for error, count in errors]


def _sample(connection: Connection, batch: Batch) -> Iterator[BatchJob]:
    """In short runs, because Postgres answers a long list of single rows by reading the whole batch."""
    for first in range(1, batch.finish_seq + 1, max(RUN_ROWS, math.ceil(batch.finish_seq / SAMPLE_RUNS))):
        run = rows.in_finish_order(connection, batch.id, first - 1, RUN_ROWS)
        yield from (row for row in run if row.finish_seq < first + RUN_ROWS)


def histogram(values: Sequence[float], *, whole: bool) -> list[Bin]:
    if not values:
        return []
    width = bin_width(max(values) - min(values), whole=whole)
    counts = Counter(math.floor(round(value / width, 9)) for value in values)
    return [
        {"start": round(place * width, 3), "end": round((place + 1) * width, 3), "rows": counts[place]}
        for place in range(min(counts), max(counts) + 1)
    ]


def bin_width(span: float, *, whole: bool) -> float:
    """A round one: 1, 2 or 5 times a power of ten."""
    least_width = max(span / (MOST_BINS - 1), 1 if whole else 0.001)
    power: float = 10 ** math.floor(math.log10(least_width))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least_width)
