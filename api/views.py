"""Jobs, files and batches as the API shows them."""

from typing import Any, Literal

from typing_extensions import TypedDict

from promptmill.jobs.batches import lifecycle, selection
from promptmill.jobs.batches.kinds.registry import kind_of
from promptmill.jobs.batches.pace import Pace, pace_of
from promptmill.jobs.core.records import (
    Batch,
    BatchStatus,
    File,
    Job,
    JobError,
    LineError,
)
from promptmill.jobs.ledger.database import Connection

JobStatus = Literal["queued", "running", "completed", "failed", "cancelled"]


class JobChoice(TypedDict):
    text: str
    token_ids: list[int]
    finish_reason: Literal["stop", "length", "cancelled"]
    logprobs: list[dict[str, Any]] | None
    closed_early: bool


class JobObject(TypedDict):
    id: str
    object: Literal["job"]
    status: JobStatus
    model: str
    choices: list[JobChoice]
    seed: int
    usage: dict[str, int] | None
    timings: dict[str, float] | None
    worker: str | None
    attempt: int
    error: JobError | None
    request: dict[str, Any]
    prompt_logprobs: list[dict[str, Any]] | None
    commit: str | None
    precision: str | None
    kernel: str | None
    batch_id: str | None
    created_at: float
    started_at: float | None
    finished_at: float | None


class FileObject(TypedDict):
    id: str
    object: Literal["file"]
    bytes: int
    created_at: int
    expires_at: int | None
    filename: str
    purpose: str
    status: Literal["processed"]


class LineErrors(TypedDict):
    object: Literal["list"]
    data: list[LineError]


class RequestCounts(TypedDict):
    total: int
    completed: int
    failed: int


class BatchObject(TypedDict):
    id: str
    object: Literal["batch"]
    status: BatchStatus
    endpoint: str
    model: str | None
    commit: str | None
    precision: str | None
    input_file_id: str
    output_file_id: str | None
    error_file_id: str | None
    completion_window: str
    errors: LineErrors | None
    request_counts: RequestCounts
    can_retry: bool
    usage: dict[str, Any]
    metadata: dict[str, str] | None
    progress: Pace
    dataset: selection.Progress | None
    created_at: int
    expires_at: int | None
    in_progress_at: int | None
    finalizing_at: int | None
    completed_at: int | None
    failed_at: int | None
    expired_at: int | None
    cancelling_at: int | None
    cancelled_at: int | None


def job_view(job: Job) -> JobObject:
    outcome = job.outcome or {}
    usage = outcome.get("usage")
    return {
        "id": job.id,
        "object": "job",
        "status": "queued" if job.state == "pending" or job.state == "sent" else job.state,
        "model": job.model,
        "choices": outcome.get("choices", []),
        "seed": job.seed,
        "usage": usage and usage | {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]},
        "timings": job.timings,
        "worker": job.worker_id,
        "attempt": job.attempt,
        "error": job.error,
        "request": job.request,
        "prompt_logprobs": outcome.get("prompt_logprobs"),
        "commit": job.commit,
        "precision": job.precision,
        "kernel": job.kernel,
        "batch_id": job.batch_id,
        "created_at": job.created_at,
        "started_at": job.started_at,
        "finished_at": job.finished_at,
    }


def file_view(file: File) -> FileObject:
    return {
        "id": file.id,
        "object": "file",
        "bytes": file.bytes,
        "created_at": int(file.created_at),
        "expires_at": _seconds(file.expires_at),
        "filename": file.filename,
        "purpose": file.purpose,
        "status": "processed",
    }


def batch_view(connection: Connection, batch: Batch) -> BatchObject:
    kind = kind_of(batch)
    total, completed, failed = kind.request_counts()
    return {
        "id": batch.id,
        "object": "batch",
        "status": batch.status,
        "endpoint": batch.endpoint,
        "model": batch.model,
        "commit": batch.commit,
        "precision": batch.precision,
        "input_file_id": batch.input_file_id,
        "output_file_id": batch.output_file_id,
        "error_file_id": batch.error_file_id,
        "completion_window": batch.completion_window,
        "errors": {"object": "list", "data": batch.errors} if batch.errors else None,
        "request_counts": {"total": total, "completed": completed, "failed": failed},
        "can_retry": lifecycle.can_retry(batch),
        "usage": {
            "input_tokens": batch.prompt_tokens,
            "input_tokens_details": {"cached_tokens": batch.cached_tokens},
            "output_tokens": batch.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": 0},
            "total_tokens": batch.prompt_tokens + batch.completion_tokens,
        },
        "metadata": batch.metadata,
        "progress": pace_of(connection, batch),
        "dataset": kind.progress(),
        "created_at": int(batch.created_at),
        "expires_at": _seconds(batch.expires_at),
        "in_progress_at": _seconds(batch.in_progress_at),
        "finalizing_at": _seconds(batch.finalizing_at),
        "completed_at": _seconds(batch.completed_at),
        "failed_at": _seconds(batch.failed_at),
        "expired_at": _seconds(batch.expired_at) if batch.status == "expired" else None,
        "cancelling_at": _seconds(batch.cancelling_at),
        "cancelled_at": _seconds(batch.cancelled_at),
    }


def _seconds(unix_s: float | None) -> int | None:
    return None if unix_s is None else int(unix_s)
