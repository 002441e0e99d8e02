"""What the ledger holds. Fields are named as their columns are, and times are Unix seconds by the database's clock."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeVar

from typing_extensions import TypedDict

from promptmill.core.outcomes import Choice, Outcome, Usage, read_outcome
from promptmill.core.process.troubles import Stall
from promptmill.core.providers import HOSTED, HOSTED_NOTICE
from promptmill.core.requests import Kind, Request, kind_of_request

Json = dict[str, Any]
Expected = TypeVar("Expected")
EndState = Literal["completed", "failed", "cancelled"]
JobState = Literal["pending", "sent", "running", EndState]
BatchStatus = Literal[
    "validating", "failed", "in_progress", "finalizing", "completed", "expired", "cancelling", "cancelled"
]
ENDED_STATES = ("completed", "failed", "cancelled")
ENDED_STATUSES = ("completed", "failed", "expired", "cancelled")
UNFINISHED_STATUSES = ("validating", "in_progress", "finalizing", "cancelling")
DELETING = "deleting"  # a status that is never shown: the batch is hidden while its rows are removed
GIVEN_UP = "internal_error"  # the code in a batch's `errors` once its coordinator's work has kept failing
ACCEPTED = "accepted"
SURPLUS = "surplus"  # the verdict on a row that is not needed, since earlier rows met the target


class JobError(TypedDict):
    message: str
    type: str
    param: str | None
    code: str


class LineError(TypedDict):
    code: str
    message: str
    param: str | None
    line: int | None


def job_error(message: str, code: str, param: str | None = None, *, our_fault: bool = False) -> JobError:
    kind = "server_error" if our_fault else "invalid_request_error"
    return {"message": message, "type": kind, "param": param, "code": code}


BATCH_CANCELLED = job_error("The batch was cancelled before this row finished.", "batch_cancelled")
BATCH_FAILED = job_error("The batch failed before this row finished.", "batch_failed", our_fault=True)
BATCH_EXPIRED = job_error("The completion window ended before this row finished.", "batch_expired")


@dataclass(slots=True)
class Job:
    id: str
    model: str
    state: JobState
    seed: int
    attempt: int
    crashes: int
    worker_id: str | None
    commit: str | None
    precision: str | None
    kernel: str | None
    arithmetic_revision: int | None
    created_at: float
    started_at: float | None
    finished_at: float | None
    batch_id: str | None
    request: Json
    outcome: Json | None  # as stored; `result` reads it
    vectors: bytes | None  # the rest of an outcome of that kind
    timings: dict[str, float] | None
    error: JobError | None

    @property
    def kind(self) -> Kind:
        return kind_of_request(self.request)

    @property
    def result(self) -> Outcome:
        """Of a job that is known to have an outcome. It is read anew each time."""
        assert self.outcome is not None
        return read_outcome(self.kind, self.outcome, self.vectors)

    def result_as(self, expected: type[Expected]) -> Expected:
        result = self.result
        assert isinstance(result, expected)
        return result

    @property
    def choices(self) -> list[Choice]:
        """Empty without an outcome, and for an encoder's job."""
        return [Choice(**choice) for choice in (self.outcome or {}).get("choices", ())]

    @property
    def usage(self) -> Usage:
        return Usage(**self.outcome["usage"]) if self.outcome else Usage()


@dataclass(slots=True)
class BatchJob(Job):
    """An ended job of a batch."""

    row_index: int
    finish_seq: int
    custom_id: str
    fields: Json | None
    verdict: str | None
    slot: str | None
    cell_key: str | None


class NewJob(NamedTuple):
    row_index: int
    request: Request | None  # None goes with `error`
    custom_id: str | None = None
    fields: Json | None = None
    error: JobError | None = None  # the row is stored as failed and never runs
    model: str | None = None  # by default the batch's
    bound_queue: str | None = None  # for a batch of several variants
    slot: str | None = None  # by which a recipe finds its job again
    cell_key: str | None = None  # under which its outcome goes into the cache
    reused: "Reused | None" = None  # the job is stored as completed and never runs


class Reused(NamedTuple):
    outcome: Json
    ran_on: Json  # the job's columns that say what computed it


class EndedRow(NamedTuple):
    """A row that has reached the end of a recipe, or was rejected. Its JSON is made before any transaction."""

    is_rejected: bool
    input_row: int | None  # from 0
    input_line: int | None
    rank: int | None  # rows that were shuffled are written in this order
    line: str  # JSON
    unwritten: str | None  # JSON of the cells that `output` left out
    conversation: str | None  # JSON of what a step with `details` asked, and its answer
    first_step: int  # it counts among the rows that left each step from this one
    stop_step: int  # up to this one, which rejected it or is past the last
    reason: str | None  # a row that is written has one if it holds an error in place of an answer
    detail: str | None
    flaw: str | None
    is_flaw_allowed: bool
    vectors: bytes | None = None  # the cells that `line` only describes
    lineage: str | None = None  # its place when it met the first model


@dataclass
class Tally:
    """How many of a recipe's rows have ended, by verdict."""

    retries: int = 0  # a retry changes outcomes, so the recipe starts again
    verdicts: dict[str, int] = field(default_factory=dict)

    @property
    def judged(self) -> int:
        return sum(self.verdicts.values())

    @property
    def accepted(self) -> int:
        return self.verdicts.get(ACCEPTED, 0)


@dataclass(slots=True)
class BatchStanding:
    """The part of a batch that is cheap to read several times a second."""

    id: str
    status: BatchStatus  # or DELETING
    now: float  # when this was read
    coordinator_id: str | None
    coordinator_expires_at: float | None
    expires_at: float | None
    in_progress_at: float | None
    file_rows: int | None  # None until the input has been checked
    retry_after_seq: int | None
    retry_through_seq: int | None
    tally: Tally | None  # of a recipe
    finish_seq: int
    total: int
    completed: int
    failed: int
    cancelled: int

    @property
    def ended_rows(self) -> int:
        return self.completed + self.failed + self.cancelled

    @property
    def rows_to_insert(self) -> int:
        """Of an OpenAI file. A recipe adds its jobs as it goes."""
        return 0 if self.tally else max(0, (self.file_rows or 0) - self.total)

    @property
    def is_late(self) -> bool:
        return self.expires_at is not None and self.now >= self.expires_at


@dataclass(slots=True)
class Batch(BatchStanding):
    promptmill_version: str  # that created it
    model: str | None
    commit: str | None
    precision: str | None
    tokenizer: str | None
    kernels: list[str] | None
    arithmetic_revisions: list[int] | None
    endpoint: str
    input_file_id: str
    output_file_id: str | None
    error_file_id: str | None
    completion_window: str
    metadata: dict[str, str] | None
    defaults: Json | None
    dataset: Json | None
    input_summary: Json | None
    recipe: Json | None
    recipe_state: Json | None
    errors: list[LineError] | None
    trouble: Stall | None  # of its coordinator
    seed: int | None
    output_expires_s: int | None
    deleted: bool
    keeps_cut_off: bool  # whether a chat export has flawed answers, if nobody says
    created_at: float
    finalizing_at: float | None
    completed_at: float | None
    failed_at: float | None
    expired_at: float | None
    cancelling_at: float | None
    cancelled_at: float | None
    first_sent_at: float | None
    last_finished_at: float | None
    paused_s: float
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    reasoning_tokens: int

    @property
    def checkpoint(self) -> Json:
        """A recipe's state, unless a retry has started it again and it has yet to store one."""
        state = self.recipe_state or {}
        return state if state.get("retries", 0) == (self.tally or Tally()).retries else {}

    @property
    def is_given_up(self) -> bool:
        return any(error["code"] == GIVEN_UP for error in self.errors or ())

    @property
    def notices(self) -> list[str]:
        kernels, revisions = [one for one in self.kernels or () if one != HOSTED], self.arithmetic_revisions or []
        notices = [HOSTED_NOTICE] * (HOSTED in (self.kernels or ()))
        if len(kernels) > 1 and any(map(depends_on_kernel, revisions)):
            notices.append(
                f"This batch's rows ran on different kernels ({', '.join(kernels)}), which rounded differently in an"
                " earlier version of Promptmill, so another run can give other answers."
            )
        if len(revisions) > 1:
            notices.append(
                "This batch's rows ran on versions of Promptmill that round differently (arithmetic revisions"
                f" {', '.join(map(str, revisions))}). All are kept, but another run can give other answers."
            )
        return notices


@dataclass(slots=True)
class File:
    id: str
    filename: str
    purpose: str
    bytes: int
    sha256: str
    created_at: float
    expires_at: float | None


def depends_on_kernel(arithmetic_revision: int | None) -> bool:
    """Since revision 3, every kernel gives the same bits."""
    return (arithmetic_revision or 0) < 3


class Variant(NamedTuple):
    """Only workers of one variant share a batch. On one arithmetic revision they give the same tokens."""

    model: str
    commit: str
    precision: str
    tokenizer: str  # a digest of the tokenizer and the chat template


PINNED = Variant._fields[1:]  # a batch takes these from the first worker that is sent its rows


class EncoderInfo(TypedDict):
    task: Literal["vectors", "scores"]  # the kind of request that it serves
    dimensions: int  # of its vectors
    labels: list[str]  # of its scores


@dataclass(slots=True)
class Worker:
    id: str
    hostname: str
    pid: int
    cpus: list[int]
    threads: int
    model: str
    commit: str
    precision: str
    tokenizer: str
    kernel: str
    arithmetic_revision: int
    libraries: dict[str, str]  # the versions of those that can decide an answer
    context_tokens: int
    max_batch: int
    can_think: bool
    thinks_by_default: bool
    encoder: EncoderInfo | None  # None for a language model
    notices: list[str]
    trouble: Stall | None
    load: dict[str, float]
    started_at: float


@dataclass(slots=True)
class ServedModel:
    name: str
    context_tokens: int  # 0 until a worker has loaded it, and then `encoder` says nothing
    encoder: EncoderInfo | None
    created_at: float
