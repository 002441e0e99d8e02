"""Jobs, files and batches as the API shows them."""

from typing import Any, Literal, NotRequired, TypeVar, cast

from typing_extensions import TypedDict

from promptmill.api.service import service
from promptmill.batches import lifecycle
from promptmill.batches.kinds.base import DatasetProgress
from promptmill.batches.kinds.registry import kind_of
from promptmill.batches.pace import Pace, pace_of
from promptmill.batches.stall import stall_of
from promptmill.core.outcomes import Completion, FinishReason, ScoresOutcome, ToolCall, VectorsOutcome, stored_outcome
from promptmill.core.process.troubles import Stall
from promptmill.core.records import (
    ENDED_STATUSES,
    Batch,
    BatchStatus,
    File,
    Job,
    JobError,
    LineError,
)
from promptmill.core.requests import Kind
from promptmill.ledger.database import Connection
from promptmill.pipeline.funnel import RecipeProgress
from promptmill.wire.embeddings import as_base64

View = TypeVar("View")

JobStatus = Literal["queued", "running", "completed", "failed", "cancelled"]

_INTERRUPTED: Stall = {
    "code": "run_interrupted",
    "message": "This run was interrupted. The same `promptmill run` command resumes it.",
}


class JobChoice(TypedDict):
    text: str
    token_ids: list[int]
    finish_reason: FinishReason
    logprobs: list[dict[str, Any]] | None
    closed_early: bool
    label_logprobs: NotRequired[list[float] | None]
    label_mass: NotRequired[float | None]
    reasoning: str | None
    tool_calls: NotRequired[list[ToolCall] | None]


class JobEncoding(TypedDict):
    """An encoder's outcome. Each text is known by its index in the request."""

    tokens: list[int]
    too_long: list[int]
    errors: list[dict[str, Any]]
    dimensions: NotRequired[int]
    vectors: NotRequired[list[str]]  # Base64 of little-endian float32
    labels: NotRequired[list[str]]
    scores: NotRequired[list[list[float]]]
    are_logits: NotRequired[bool]


class JobObject(TypedDict):
    id: str
    object: Literal["job"]
    status: JobStatus
    kind: Kind
    model: str
    choices: list[JobChoice]
    encoding: JobEncoding | None
    seed: int
    usage: dict[str, int] | None
    timings: dict[str, float] | None
    worker: str | None
    attempt: int
    error: JobError | None
    request: dict[str, Any]
    prompt_token_ids: list[int] | None
    prompt_logprobs: list[dict[str, Any]] | None
    commit: str | None
    precision: str | None
    kernel: str | None
    arithmetic_revision: int | None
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
    tokenizer: str | None
    arithmetic_revisions: list[int] | None
    notices: list[str]
    stall: Stall | None
    input_file_id: str
    output_file_id: str | None
    error_file_id: str | None
    completion_window: str
    errors: LineErrors | None
    request_counts: RequestCounts
    can_retry: bool
    run: str | None
    usage: dict[str, Any]
    metadata: dict[str, str] | None
    progress: Pace
    dataset: DatasetProgress | None
    recipe: RecipeProgress | None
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
    outcome = job.result if job.outcome else None
    completion = outcome if isinstance(outcome, Completion) else Completion([])
    usage = outcome and vars(outcome.usage)
    return _view(
        JobObject,
        job,
        object="job",
        status="queued" if job.state in ("pending", "sent") else job.state,
        choices=list(map(vars, completion.choices)),
        encoding=_encoding_view(outcome) if isinstance(outcome, VectorsOutcome | ScoresOutcome) else None,
        usage=usage and usage | {"total_tokens": usage["prompt_tokens"] + usage["completion_tokens"]},
        worker=job.worker_id,
        prompt_logprobs=completion.prompt_logprobs,
        prompt_token_ids=completion.prompt_token_ids,
    )


def _encoding_view(outcome: VectorsOutcome | ScoresOutcome) -> dict[str, Any]:
    view = stored_outcome(outcome)
    del view["usage"]
    if isinstance(outcome, VectorsOutcome):
        view["vectors"] = [as_base64(outcome.vector(index)) for index in range(len(outcome.tokens))]
    return view


def file_view(file: File) -> FileObject:
    return _view(FileObject, file, object="file", status="processed", **_whole_seconds(FileObject, file))


def batch_view(connection: Connection, batch: Batch) -> BatchObject:
    kind, run = kind_of(batch), service().run
    is_interrupted = run and batch.status not in ENDED_STATUSES and not run.is_running
    return _view(
        BatchObject,
        batch,
        object="batch",
        errors={"object": "list", "data": batch.errors} if batch.errors else None,
        request_counts=dict(zip(RequestCounts.__annotations__, kind.request_counts(), strict=True)),
        can_retry=lifecycle.can_retry(batch),
        run=run and run.id,
        usage={
            "input_tokens": batch.prompt_tokens,
            "input_tokens_details": {"cached_tokens": batch.cached_tokens},
            "output_tokens": batch.completion_tokens,
            "output_tokens_details": {"reasoning_tokens": batch.reasoning_tokens},
            "total_tokens": batch.prompt_tokens + batch.completion_tokens,
        },
        stall=_INTERRUPTED if is_interrupted else _stall(connection, batch),
        progress=pace_of(connection, batch),
        dataset=kind.dataset_progress(),
        recipe=kind.recipe_progress(),
        **_whole_seconds(BatchObject, batch) | ({} if batch.status == "expired" else {"expired_at": None}),
    )


def _stall(connection: Connection, batch: Batch) -> Stall | None:
    own = None if batch.status in ENDED_STATUSES else service().coordinator.stall_of(batch.id)
    return own or stall_of(service().database, connection, batch)


def _view(shape: type[View], record: Job | File | Batch, **own: Any) -> View:
    """Every other field of the shape is the record's field of the same name."""
    return cast(View, {name: own[name] if name in own else getattr(record, name) for name in shape.__annotations__})


def _whole_seconds(shape: type, record: File | Batch) -> dict[str, int | None]:
    times = {name: getattr(record, name) for name in shape.__annotations__ if name.endswith("_at")}
    return {name: unix_s and int(unix_s) for name, unix_s in times.items()}
