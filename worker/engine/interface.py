"""What goes into an engine and what comes out."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from promptmill.core.outcomes import Outcome, RequestError, TokenLogprob
from promptmill.core.requests import JobRequest


@dataclass(frozen=True)
class Task:
    job_id: str
    request: JobRequest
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


@dataclass(frozen=True)
class EngineLoad:
    running: int
    waiting: int
    kv_pages_used: int
    kv_pages_total: int
    generated_tokens: int  # this and the counts below are totals since start-up
    prefilled_tokens: int
    preemptions: int
    steps: int
