"""What goes into an engine and what comes out."""

from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from promptmill.jobs.core.outcomes import Outcome, RequestError, TokenLogprob
from promptmill.jobs.core.requests import JobRequest


@dataclass(frozen=True)
class Task:
    job_id: str
    request: JobRequest
    seed: int
    created_at: datetime  # the date that a chat template sees, so a rerun renders the same prompt
    interactive: bool = False


class Started(NamedTuple):
    """The job has a slot."""

    job_id: str
    starts_in_reasoning: bool = False  # the prompt ended in <think>


class Delta(NamedTuple):
    """New text of one choice. A choice's deltas join to exactly its final text, and so do their logprobs."""

    job_id: str
    choice: int
    text: str
    logprobs: list[TokenLogprob] | None = None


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
    threads: int
    context_tokens: int
    max_batch: int
    notices: tuple[str, ...]  # for the user: a slow path, a capped context
    tokenizer: str = ""  # a digest of the tokenizer and the chat template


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
