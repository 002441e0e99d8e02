"""How a dataset was made: enough to judge it, and to make it again."""

from collections import Counter
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any, NotRequired

from typing_extensions import TypedDict

from promptmill.core.records import Batch, BatchJob, Json
from promptmill.core.requests import BATCH_DATE
from promptmill.ledger import files
from promptmill.ledger.database import Database
from promptmill.pipeline.forecast import RecipeForecast
from promptmill.pipeline.funnel import StepAccount
from promptmill.pipeline.labels.report import LabelReport
from promptmill.pipeline.labels.trial import TrialReport
from promptmill.pipeline.split_files import SplitFile
from promptmill.pipeline.survey import InputSummary

_PAUSE_S = 1.0  # a shorter gap between rows is part of the work
_COUNTS = ("rows", "completed", "failed", "cut_off", "closed_early", "chopped", "empty", "unanswered", "truncated")
_TOKEN_COUNTS = ("prompt_tokens", "completion_tokens", "reasoning_tokens")


class Manifest(TypedDict):
    promptmill_version: str
    batch_id: str
    status: str
    model: str | None
    commit: str | None
    precision: str | None
    tokenizer: str | None
    kernel: str | None
    arithmetic_revisions: list[int] | None
    seed: int | None
    date: str
    settings: dict[str, Any]
    input: dict[str, Any]
    counts: dict[str, int]
    rejected: dict[str, int]
    errors: list[dict[str, Any]]
    labels: LabelReport | None
    labels_by_step: dict[str, LabelReport]
    timings: dict[str, Any]
    notices: list[str]
    steps: list[StepAccount]  # an OpenAI file has neither these nor `models`
    models: list[dict[str, Any]]
    shortfall_causes: NotRequired[list[str]]  # with a target
    balance: NotRequired[list[dict[str, Any]]]  # each value with its share and its rows
    tests_by_step: NotRequired[dict[str, TrialReport]]  # of the judges that have `tests`
    splits: NotRequired[list[SplitFile]]  # with `output.split_by`
    lineages: NotRequired[dict[str, str]]  # of the written rows, packed, by their split's value or else under ""
    forecast: NotRequired[RecipeForecast | None]  # of a completed dry run


def manifest_of(database: Database, batch: Batch, jobs: Iterable[BatchJob], settings: Json) -> Manifest:
    """With what its ended jobs say of tokens and time. The counts of rows are left for the batch's kind."""
    counts = Counter(dict.fromkeys(_COUNTS + _TOKEN_COUNTS, 0))
    working, kernels, generated_tokens = _WorkingTime(), set[str](), 0
    for job in jobs:
        working.add(job)
        kernels.add(job.kernel or "")
        if job.state == "completed":
            usage = job.usage
            counts.update({name: getattr(usage, name) for name in _TOKEN_COUNTS}, truncated=usage.truncated_tokens > 0)
            counts["unanswered"] += any(c.reasoning is not None and not (c.text or c.tool_calls) for c in job.choices)
            generated_tokens += usage.completion_tokens if job.attempt else 0  # or else the cache gave it
    summary = InputSummary.of(batch)
    return {
        "promptmill_version": batch.promptmill_version,
        "batch_id": batch.id,
        "status": batch.status,
        "model": batch.model,
        "commit": batch.commit,
        "precision": batch.precision,
        "tokenizer": batch.tokenizer,
        "kernel": ", ".join(sorted(kernels - {""})) or None,
        "arithmetic_revisions": batch.arithmetic_revisions,
        "seed": batch.seed,
        "date": settings.get("date") or BATCH_DATE,
        "settings": settings,
        "input": _input(database, batch, summary),
        "counts": dict(counts),
        "rejected": {},
        "errors": [],
        "labels": None,
        "labels_by_step": {},
        "timings": _timings(batch, working.seconds(), generated_tokens),
        "notices": [*summary.notices, *batch.notices],
        "steps": [],
        "models": [],
    }


def _input(database: Database, batch: Batch, summary: InputSummary) -> dict[str, Any]:
    if summary.sha256:
        names = ("filename", "sha256", "format", "columns", "rows", "invalid_rows", "invalid_lines")
        return {name: getattr(summary, name) for name in names}
    with database.read() as connection:
        file = files.find(connection, batch.input_file_id, even_hidden=True)
    return {**({"filename": file.filename, "sha256": file.sha256} if file else {}), "rows": batch.total}


class _WorkingTime:
    """How long at least one row was running, which leaves out any time that the run was interrupted."""

    def __init__(self) -> None:
        self._spans: list[tuple[float, float]] = []

    def add(self, row: BatchJob) -> None:
        if row.started_at is None or row.finished_at is None:
            return
        start, end = row.started_at, row.finished_at
        while self._spans and start <= self._spans[-1][1] + _PAUSE_S and self._spans[-1][0] <= end + _PAUSE_S:
            earlier = self._spans.pop()
            start, end = min(start, earlier[0]), max(end, earlier[1])
        self._spans.append((start, end))

    def seconds(self) -> float:
        total = counted_to = 0.0
        for start, end in sorted(self._spans):
            total += max(0, end - max(start, counted_to))
            counted_to = max(counted_to, end)
        return total


def _timings(batch: Batch, generating_s: float, tokens: int) -> dict[str, Any]:
    return {
        "created_at": _iso(batch.created_at),
        "finished_at": _iso(batch.last_finished_at),
        "generating_s": round(generating_s, 3),
        "tokens_per_s": round(tokens / generating_s, 1) if generating_s else None,
    }


def _iso(unix_s: float | None) -> str | None:
    return None if unix_s is None else datetime.fromtimestamp(unix_s, UTC).isoformat(timespec="seconds")
