"""Ended jobs as OpenAI's completion objects."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, NotRequired, cast

from typing_extensions import TypedDict

from promptmill.core.outcomes import Choice, Completion, TokenLogprob, ToolCall
from promptmill.core.records import Job, JobError, depends_on_kernel

_TextEnding = Literal["stop", "length"]
_ChatEnding = Literal[_TextEnding, "tool_calls"]
PromptScores = list[dict[str, dict[str, Any]] | None]


class Echo(NamedTuple):
    """The parts of a text completion request that shape only its reply."""

    with_prompt: bool = False
    without_answer: bool = False  # max_tokens was 0


class Usage(TypedDict):
    prompt_tokens: int
    completion_tokens: int
    total_tokens: int
    prompt_tokens_details: dict[str, int]
    completion_tokens_details: dict[str, int]


class Head(TypedDict):
    id: str
    created: int
    model: str


class AssistantMessage(TypedDict):
    role: Literal["assistant"]
    content: str | None  # None beside calls, if the model wrote nothing else
    refusal: None
    reasoning_content: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]


class ChatChoice(TypedDict):
    index: int
    message: AssistantMessage
    logprobs: dict[str, Any] | None
    finish_reason: _ChatEnding
    closed_early: NotRequired[bool]


class ChatCompletion(Head):
    object: Literal["chat.completion"]
    system_fingerprint: str
    choices: list[ChatChoice]
    prompt_logprobs: NotRequired[PromptScores]
    usage: Usage


class TextChoice(TypedDict):
    index: int
    text: str
    logprobs: dict[str, Any] | None
    finish_reason: _TextEnding
    closed_early: NotRequired[bool]
    prompt_logprobs: NotRequired[PromptScores]


class TextCompletion(Head):
    object: Literal["text_completion"]
    system_fingerprint: str
    choices: list[TextChoice]
    usage: Usage


def head(prefix: str, job: Job) -> Head:
    return {"id": prefix + job.id.removeprefix("job_"), "created": int(job.created_at), "model": job.model}


def failure_status(error: JobError) -> int:
    return 500 if error["type"] == "server_error" else 400


def fingerprint(job: Job) -> str:
    """Equal fingerprints, requests and seeds give equal answers."""
    revision = "" if job.arithmetic_revision == 1 else f"-r{job.arithmetic_revision}"
    kernel = f"-{job.kernel}" if depends_on_kernel(job.arithmetic_revision) else ""
    return f"{job.commit!s:.12}-{job.precision}{kernel}{revision}"


def usage(jobs: Sequence[Job], *, without_answer: bool = False) -> Usage:
    usages = [job.usage for job in jobs]

    def total(name: str) -> int:
        return sum(getattr(own, name) for own in usages)

    prompt_tokens, completion_tokens = total("prompt_tokens"), 0 if without_answer else total("completion_tokens")
    details = {"cached_tokens": total("cached_tokens")}
    if truncated_tokens := total("truncated_tokens"):
        details["truncated_tokens"] = truncated_tokens
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": details,
        "completion_tokens_details": {"reasoning_tokens": total("reasoning_tokens")},
    }


def chat_completion(job: Job) -> ChatCompletion:
    begun, outcome = head("chatcmpl-", job), job.result_as(Completion)
    reply: ChatCompletion = {
        "id": begun["id"],
        "created": begun["created"],
        "model": begun["model"],
        "object": "chat.completion",
        "system_fingerprint": fingerprint(job),
        "choices": [_chat_choice(stored, index) for index, stored in enumerate(outcome.choices)],
        "usage": usage([job]),
    }
    if scores := _prompt_scores(outcome):
        reply["prompt_logprobs"] = scores
    return reply


def _prompt_scores(outcome: Completion) -> PromptScores | None:
    """In vLLM's shape, which lists a token under its id. The first has no context, and so no score."""
    if not (outcome.prompt_token_ids and outcome.prompt_logprobs):
        return None
    scored = zip(outcome.prompt_token_ids[1:], outcome.prompt_logprobs[1:], strict=True)
    return [None, *({str(i): {"logprob": entry["logprob"], "decoded_token": entry["token"]}} for i, entry in scored)]


def chat_logprobs(logprobs: list[TokenLogprob] | None) -> dict[str, Any] | None:
    return None if logprobs is None else {"content": logprobs, "refusal": None}


def _chat_choice(stored: Choice, index: int) -> ChatChoice:
    choice: ChatChoice = {
        "index": index,
        "message": {"role": "assistant", "content": stored.text, "refusal": None},
        "logprobs": chat_logprobs(stored.logprobs),
        "finish_reason": cast(_ChatEnding, stored.finish_reason),
    }
    if reasoning := stored.reasoning:
        choice["message"]["reasoning_content"] = reasoning
    if calls := stored.tool_calls:
        choice["message"]["content"], choice["message"]["tool_calls"] = stored.text or None, calls
    if stored.closed_early:
        choice["closed_early"] = True
    return choice


def text_completion(jobs: Sequence[Job], echo: Echo) -> TextCompletion:
    return {
        **head("cmpl-", jobs[0]),
        "object": "text_completion",
        "system_fingerprint": fingerprint(jobs[0]),
        "choices": [choice for place, job in enumerate(jobs) for choice in text_choices(job, place, echo)],
        "usage": usage(jobs, without_answer=echo.without_answer),
    }


def text_choices(job: Job, place: int, echo: Echo) -> list[TextChoice]:
    """The choices for the prompt at `place` in the request's list."""
    outcome, prompt = job.result_as(Completion), job.request["prompt"]
    prompt_text = (prompt if isinstance(prompt, str) else outcome.prompt_text or "") if echo.with_prompt else ""
    echoed_logprobs = (echo.with_prompt and outcome.prompt_logprobs) or []
    choices, scores = [], _prompt_scores(outcome)
    for index, stored in enumerate(outcome.choices, place * len(outcome.choices)):
        text, logprobs = ("", []) if echo.without_answer else (stored.text, stored.logprobs or [])
        wants_logprobs = job.request.get("logprobs") is not None
        choice: TextChoice = {
            "index": index,
            "text": prompt_text + text,
            "logprobs": text_logprobs(echoed_logprobs + logprobs, 0) if wants_logprobs else None,
            "finish_reason": "length" if echo.without_answer else cast(_TextEnding, stored.finish_reason),
        }
        if stored.closed_early:
            choice["closed_early"] = True
        if scores:
            choice["prompt_logprobs"] = scores
        choices.append(choice)
    return choices


def text_logprobs(logprobs: list[TokenLogprob], offset: int) -> dict[str, Any]:
    """OpenAI's older shape, in which a token's rivals always include the token itself."""
    offsets = []
    for entry in logprobs:
        offsets.append(offset)
        offset += characters_begun(entry)
    return {
        "tokens": [entry["token"] for entry in logprobs],
        "token_logprobs": [entry["logprob"] for entry in logprobs],
        "top_logprobs": [{r["token"]: r["logprob"] for r in (*entry["top_logprobs"], entry)} for entry in logprobs],
        "text_offset": offsets,
    }


def characters_begun(entry: TokenLogprob) -> int:
    """Counted in bytes that do not continue a character, as a token may hold only part of one."""
    return sum(byte & 0xC0 != 0x80 for byte in entry["bytes"])
