"""What a worker needs of an engine: what goes in, and what comes out."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, NamedTuple, Protocol

from typing_extensions import TypeVar

from promptmill.core.outcomes import Outcome, RequestError, TokenLogprob
from promptmill.core.records import EncoderInfo
from promptmill.core.requests import JobRequest, Request

Asked = TypeVar("Asked", bound=Request, default=JobRequest, covariant=True)
Prepared = TypeVar("Prepared", default=Any)


@dataclass(frozen=True)
class Task(Generic[Asked]):
    job_id: str
    request: Asked
    seed: int
    today: datetime  # for a chat template, unless the request has a date. A rerun must get the same.
    interactive: bool = False


class Started(NamedTuple):
    """The job has a slot."""

    job_id: str


class Delta(NamedTuple):
    """New text of one choice. A choice's deltas join to exactly its final text, reasoning and logprobs."""

    job_id: str
    choice: int
    text: str
    logprobs: list[TokenLogprob] | None = None
    reasoning: str = ""  # all of it comes before any text
    calls: str = ""  # after all text, as `calls_as_text` writes them


class Finished(NamedTuple):
    job_id: str
    outcome: Outcome


class Failed(NamedTuple):
    """The job alone went wrong while it ran; its batch-mates go on."""

    job_id: str
    error: RequestError


Event = Started | Delta | Finished | Failed


@dataclass(frozen=True)
class EngineInfo:
    model: str
    commit: str
    precision: str
    kernel: str
    arithmetic_revision: int
    threads: int
    context_tokens: int
    max_batch: int
    can_think: bool
    thinks_by_default: bool
    notices: tuple[str, ...]  # for the user: a slow path, a capped context
    tokenizer: str  # a digest of the tokenizer and the chat template
    encoder: EncoderInfo | None = None


@dataclass(frozen=True)
class EngineLoad:
    running: int
    waiting: int
    kv_pages_used: int = 0
    kv_pages_total: int = 0
    generated_tokens: int = 0  # this and the counts below are totals since start-up
    prefilled_tokens: int = 0
    encoded_texts: int = 0
    preemptions: int = 0
    steps: int = 0


class SharedTokenizer(NamedTuple):
    """For the API, which never opens a model."""

    text: str  # as the `tokenizers` library saves it
    info: dict[str, Any]  # special tokens and chat template, under their names in tokenizer_config.json


class Engine(Protocol[Prepared]):
    """`holds_gil_to_prepare`, `prepare` and `shared_tokenizer` may be called from any thread; all else from one."""

    info: EngineInfo
    bulk_news_every_s: float  # a `Delta` for every token is wasted on rows whose text is sent on less often

    @property
    def has_work(self) -> bool: ...

    def holds_gil_to_prepare(self, task: Task[Request]) -> bool:
        """Whether `prepare` may hold up every other thread for longer than a lease."""

    def prepare(self, task: Task[Request]) -> Prepared:
        """Raises RequestError if the request cannot be served."""

    def add(self, job: Prepared) -> None: ...

    def cancel(self, job_id: str) -> Outcome | None:
        """Returns what the job has published so far, if anything. It has no further events."""

    def step(self) -> list[Event]:
        """Does a fraction of a second's work. A job has one `Started`, and ends with one `Finished` or `Failed`."""

    def load(self) -> EngineLoad: ...

    def idle(self, makes_room: bool = False) -> None:
        """Called now and then while it has no work. `makes_room` asks it to leave the memory to another model."""

    def shared_tokenizer(self) -> SharedTokenizer: ...

    def close(self) -> None: ...
