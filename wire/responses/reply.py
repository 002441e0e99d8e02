"""A job, in any state, as OpenAI's response object."""

from typing import Any, Literal, NamedTuple

from typing_extensions import TypedDict

from promptmill.core.outcomes import TokenLogprob
from promptmill.core.records import Job, JobError, Json
from promptmill.wire import replies
from promptmill.wire.responses.request import own_param, own_words

PREFIX = "resp_"
Kind = Literal["reasoning", "message", "function_call"]
Status = Literal["queued", "in_progress", "completed", "incomplete", "failed", "cancelled"]

_ITEM_PREFIXES = {"reasoning": "rs", "message": "msg", "function_call": "fc"}


class ResponseObject(TypedDict):
    """It also repeats the request's settings."""

    id: str
    object: Literal["response"]
    model: str
    status: Status
    created_at: int
    completed_at: int | None
    output: list[Json]
    usage: Json | None
    error: Json | None
    incomplete_details: Json | None


class Item(NamedTuple):
    """An item of the output, apart from its text."""

    job_id: str
    place: int
    kind: Kind
    call_id: str = ""
    name: str = ""

    @property
    def id(self) -> str:
        return f"{_ITEM_PREFIXES[self.kind]}_{self.job_id.removeprefix('job_')}{self.place:02}"

    def part(self, text: str, logprobs: list[TokenLogprob] | None = None) -> Json:
        if self.kind == "reasoning":
            return {"type": "reasoning_text", "text": text}
        return {"type": "output_text", "text": text, "annotations": [], "logprobs": logprobs or []}

    def view(self, text: str, status: str, logprobs: list[TokenLogprob] | None = None) -> Json:
        head = {"id": self.id, "type": self.kind, "status": status}
        if self.kind == "function_call":
            return head | {"call_id": self.call_id, "name": self.name, "arguments": text}
        content = [] if status == "in_progress" else [self.part(text, logprobs)]
        own: Json = {"summary": []} if self.kind == "reasoning" else {"role": "assistant"}
        return head | own | {"content": content}


def blank_response(job: Job, fields: Json, status: Status) -> Json:
    """Has nothing that changes while the job runs."""
    return {
        "id": PREFIX + job.id.removeprefix("job_"),
        "object": "response",
        "model": job.model,
        "status": status,
        "created_at": int(job.created_at),
        "output": [],
        **dict.fromkeys(("completed_at", "usage", "error", "incomplete_details")),
        **{"tools": [], "tool_choice": "auto", "parallel_tool_calls": True, "text": {"format": {"type": "text"}}},
        **fields,
    }


def response(job: Job, fields: Json) -> Json:
    view = blank_response(job, fields, status := status_of(job))
    if job.error:
        code = "server_error" if job.error["type"] == "server_error" else "invalid_prompt"  # OpenAI's list is closed
        view["error"] = {**own_error(job.error), "code": code, "type": job.error["code"]}
    elif job.outcome:
        view |= {"output": _output(job), "usage": _usage(job), "system_fingerprint": replies.fingerprint(job)}
    if status == "incomplete":
        view["incomplete_details"] = {"reason": "max_output_tokens"}
    if status == "completed":
        view["completed_at"] = int(job.finished_at or 0)
    return view


def status_of(job: Job) -> Status:
    match job.state:
        case "pending" | "sent":
            return "queued"
        case "running":
            return "in_progress"
        case "completed" if job.choices[0].finish_reason == "length":
            return "incomplete"
        case ended:
            return ended


def own_error(error: JobError) -> JobError:
    return {**error, "message": own_words(error["message"]), "param": own_param(error["param"])}


def _output(job: Job) -> list[Json]:
    choice = job.choices[0]
    written: list[tuple[Kind, str, list[str]]] = [
        ("reasoning", choice.reasoning or "", []),
        ("message", choice.text, []),
    ]
    for call in choice.tool_calls or ():
        written.append(("function_call", call["function"]["arguments"], [call["id"], call["function"]["name"]]))
    written = [(kind, text, call) for kind, text, call in written if text or call] or [("message", "", [])]
    statuses = ["completed"] * (len(written) - 1) + [last_item_status(job)]
    return [
        Item(job.id, place, kind, *call).view(text, statuses[place], choice.logprobs)
        for place, (kind, text, call) in enumerate(written)
    ]


def last_item_status(job: Job) -> str:
    return "completed" if status_of(job) == "completed" else "incomplete"


def _usage(job: Job) -> dict[str, Any]:
    usage = replies.usage([job])
    return {
        "input_tokens": usage["prompt_tokens"],
        "input_tokens_details": usage["prompt_tokens_details"] | {"cache_write_tokens": 0},
        "output_tokens": usage["completion_tokens"],
        "output_tokens_details": usage["completion_tokens_details"],
        "total_tokens": usage["total_tokens"],
    }
