"""The lines of OpenAI's batch files, in and out."""

from typing import Any, Literal, NamedTuple, get_args

from promptmill.api.errors import job_failure
from promptmill.jobs.batches.lifecycle import CANCELLED, EXPIRED
from promptmill.jobs.core.outcomes import RequestError
from promptmill.jobs.core.requests import JobRequest
from promptmill.jobs.core.validation import shown, suggestion
from promptmill.jobs.ledger.transitions import Job
from promptmill.jobs.openai import replies
from promptmill.jobs.openai.replies import Echo
from promptmill.jobs.openai.requests import ChatRequest, CompletionRequest

Endpoint = Literal["/v1/chat/completions", "/v1/completions"]
CHAT: Endpoint = "/v1/chat/completions"

_ENDPOINTS = get_args(Endpoint)
_FIELDS = {
    "custom_id": (str, "a string"),
    "method": (str, "a string"),
    "url": (str, "a string"),
    "body": (dict, "an object"),
}
_ROW_CANCELLED = {"code": CANCELLED["code"], "message": "The row was cancelled before it finished."}


class Line(NamedTuple):
    custom_id: str
    url: str
    body: dict[str, Any]


def read_line(fields: dict[str, Any], endpoint: str | None) -> Line:
    """Checks the envelope, whose faults stop the whole batch. By hand, as a file may have millions."""
    if unknown := fields.keys() - _FIELDS.keys():
        raise RequestError(f"Unknown field {shown(min(unknown))}.{suggestion(min(unknown), _FIELDS)}")
    for name, (kind, described) in _FIELDS.items():
        if name not in fields:
            raise RequestError(f"`{name}` is required.", param=name)
        if not isinstance(fields[name], kind):
            raise RequestError(f"`{name}` must be {described}, not {shown(fields[name])}.", param=name)
    if fields["method"].upper() != "POST":
        raise RequestError(f'`method` must be "POST", not {shown(fields["method"])}.', param="method")
    if fields["url"] not in (allowed := (endpoint,) if endpoint else _ENDPOINTS):
        message = f"`url` must be {' or '.join(allowed)} in this batch, not {shown(fields['url'])}."
        raise RequestError(message, param="url", code="url_mismatch")
    return Line(fields["custom_id"], fields["url"], fields["body"])


def to_request(line: Line, defaults: dict[str, Any]) -> JobRequest:
    """Checks the body, whose faults fail that row alone."""
    body = (ChatRequest if line.url == CHAT else CompletionRequest).parse(line.body)
    if body.stream:
        raise RequestError("A row of a batch cannot be streamed; remove `stream`.", param="stream")
    first, *others = body.to_jobs(defaults)
    if others:
        raise RequestError("A row of a batch takes one prompt; give each its own line.", param="prompt")
    return first


def reply_fields(line: Line) -> dict[str, Any] | None:
    """What `output_line` needs beyond the job's request. It is kept as the row's `fields`."""
    echo = Echo(line.body.get("echo") is True, line.body.get("max_tokens") == 0)
    return echo._asdict() if any(echo) else None


def output_line(endpoint: str, job: Job) -> dict[str, Any]:
    line = {"id": f"batch_req_{job.id.removeprefix('job_')}", "custom_id": job.custom_id}
    if job.state == "cancelled" or job.error_code == EXPIRED["code"]:  # it never got an answer
        error = job.error or _ROW_CANCELLED
        return line | {"response": None, "error": {"code": error["code"], "message": error["message"]}}
    body: Any
    if job.state == "failed":
        failure = job_failure(job.error)
        status, body = failure.status, failure.body
    elif endpoint == CHAT:
        status, body = 200, replies.chat_completion(job)
    else:
        status, body = 200, replies.text_completion([job], Echo(**job.fields or {}))
    return line | {"response": {"status_code": status, "request_id": job.id, "body": body}, "error": None}
