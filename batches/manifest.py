"""How a dataset was made: enough to judge it, and to make it again."""

from collections import Counter
from datetime import UTC, datetime
from typing import Any, NotRequired

from typing_extensions import TypedDict

from promptmill.batches.export import Export, error_of
from promptmill.core.records import Batch, BatchJob
from promptmill.core.requests import BATCH_DATE
from promptmill.ledger import files
from promptmill.pipeline.forecast import RecipeForecast
from promptmill.pipeline.funnel import StepAccount
from promptmill.pipeline.labels.report import LabelReport

_PAUSE_S = 1.0  # a shorter gap between rows is part of the work
_COUNTS = ("rows", "completed", "failed", "cut_off", "closed_early", "unanswered", "truncated")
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
    timings: dict[str, Any]
    notices: list[str]
    steps: NotRequired[list[StepAccount]]  # the rest are a recipe's
    models: NotRequired[list[dict[str, Any]]]
    forecast: NotRequired[RecipeForecast]  # of a completed dry run


def manifest_of(export: Export) -> Manifest:
    batch = export.batch
    counts, rejected, errors = Counter(dict.fromkeys(_COUNTS + _TOKEN_COUNTS, 0)), Counter[str](), Counter[str]()
    examples: dict[str, dict[str, str]] = {}
    working = _WorkingTime()
    kernels: set[str] = set()
    for row in export.rows(logprobs=False):
        counts.update(_counts(row))
        working.add(row)
        kernels.add(row.kernel or "")
        if batch.tally and (reason := export.rejection(row)):
            rejected[reason] += 1
        if error := error_of(row):
            errors[error["code"]] += 1
            examples.setdefault(error["code"], {"first": export.place(row), "example": error["message"]})
    if batch.tally:
        counts["accepted"] = counts["rows"] - rejected.total()
        if target := export.settings.get("target"):
            counts.update(target=target, shortfall=target - counts["accepted"])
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
        "date": export.settings.get("date") or BATCH_DATE,
        "settings": export.settings,
        "input": _input(export),
        "counts": dict(counts),
        "rejected": dict(rejected.most_common()),
        "errors": [{"code": code, "rows": rows, **examples[code]} for code, rows in errors.most_common()],
        "labels": export.label_report(),
        "timings": _timings(batch, working.seconds(), counts["completion_tokens"]),
        "notices": [*export.summary.notices, *batch.notices],
    }


def _counts(row: BatchJob) -> dict[str, int]:
    if row.state != "completed":
        return {"rows": 1, "failed": 1}
    usage, choices = row.usage, row.choices
    is_rejected_as_cut_off = row.verdict == "cut_off"  # as an answer that was closed early also is
    return {
        "rows": 1,
        "completed": 1,
        "cut_off": is_rejected_as_cut_off
        or any(choice.finish_reason == "length" and not choice.closed_early for choice in choices),
        "closed_early": not is_rejected_as_cut_off and any(choice.closed_early for choice in choices),
        "truncated": usage.truncated_tokens > 0,
        "unanswered": any(
            choice.reasoning is not None and not (choice.text or choice.tool_calls) for choice in choices
        ),
        **{name: getattr(usage, name) for name in _TOKEN_COUNTS},
    }


def _input(export: Export) -> dict[str, Any]:
    if export.summary.sha256:
        names = ("filename", "sha256", "format", "columns", "rows", "invalid_rows", "invalid_lines")
        return {name: getattr(export.summary, name) for name in names}
    with export.database.read() as connection:
        file = files.find(connection, export.batch.input_file_id, even_hidden=True)
    return {**({"filename": file.filename, "sha256": file.sha256} if file else {}), "rows": export.batch.total}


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
