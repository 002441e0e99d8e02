"""The lines of OpenAI's batch files, in and out."""

import sqlite3
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, get_args

from promptmill.core.encoder_requests import VectorsRequest
from promptmill.core.outcomes import RequestError
from promptmill.core.records import BATCH_CANCELLED, BATCH_EXPIRED, BatchJob, JobError
from promptmill.core.requests import JobRequest
from promptmill.core.validation import shown, suggestion
from promptmill.wire import replies
from promptmill.wire.decisions import DecisionRequest, decision
from promptmill.wire.embeddings import EmbeddingRequest, embedding_error, embeddings
from promptmill.wire.fields import lacking
from promptmill.wire.replies import Echo
from promptmill.wire.requests import ChatRequest, CompletionRequest
from promptmill.wire.responses.reply import own_error, response
from promptmill.wire.responses.request import ResponseRequest

Endpoint = Literal["/v1/chat/completions", "/v1/completions", "/v1/decisions", "/v1/embeddings", "/v1/responses"]
CHAT: Endpoint = "/v1/chat/completions"
DECISIONS: Endpoint = "/v1/decisions"
EMBEDDINGS: Endpoint = "/v1/embeddings"
RESPONSES: Endpoint = "/v1/responses"

_ENDPOINTS = get_args(Endpoint)
_BODIES: dict[str, type[ChatRequest | CompletionRequest | ResponseRequest]] = {
    CHAT: ChatRequest,
    "/v1/completions": CompletionRequest,
    RESPONSES: ResponseRequest,
}
_REWORDINGS: dict[str, Callable[[JobError], JobError]] = {RESPONSES: own_error, EMBEDDINGS: embedding_error}
_FIELDS = {
    "custom_id": (str, "a string"),
    "method": (str, "a string"),
    "url": (str, "a string"),
    "body": (dict, "an object"),
}
_ROW_CANCELLED = {"code": BATCH_CANCELLED["code"], "message": "The row was cancelled before it finished."}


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


class LineCheck:
    """The rules that span the lines of a file: one endpoint, one model, and each custom_id once."""

    def __init__(self, endpoint: str | None, *, one_model: bool = True) -> None:
        self.endpoint = endpoint
        self.model: str | None = None  # the first that a line names
        self._one_model = one_model
        self._ids = sqlite3.connect("")  # a temporary file, as a set of a million ids takes 100 MB
        self._ids.execute("CREATE TABLE used (id BLOB PRIMARY KEY, line INTEGER) WITHOUT ROWID")

    def close(self) -> None:
        self._ids.close()

    def admit(self, line: Line, number: int) -> None:
        """`line` was read with this check's `endpoint`. One that is refused leaves no trace."""
        name = line.body.get("model") if self._one_model and isinstance(line.body.get("model"), str) else None
        if earlier := self._ids.execute("SELECT line FROM used WHERE id = ?", [line.custom_id.encode()]).fetchone():
            message = f"The custom_id {shown(line.custom_id)} is already used on line {earlier[0]}."
            raise RequestError(message, param="custom_id", code="duplicate_custom_id")
        if name and self.model not in (None, name):
            message = f"A batch runs on one model. This line names {shown(name)}, earlier ones {shown(self.model)}."
            raise RequestError(message, param="body.model", code="model_mismatch")
        self._ids.execute("INSERT INTO used VALUES (?, ?)", (line.custom_id.encode(), number))
        self.endpoint, self.model = line.url, self.model or name


def to_request(line: Line, defaults: dict[str, Any]) -> JobRequest | VectorsRequest:
    """Checks the body, whose faults fail that row alone."""
    if line.url == EMBEDDINGS:
        return EmbeddingRequest.parse(line.body).to_job()
    if line.url == DECISIONS:
        return DecisionRequest.parse(line.body).to_job(defaults)
    body = _BODIES[line.url].parse(line.body)
    if body.stream:
        raise RequestError("A row of a batch cannot be streamed; remove `stream`.", param="stream")
    if isinstance(body, ResponseRequest):
        if body.previous_response_id:
            raise lacking("In a batch, going on from a stored response", "previous_response_id")
        return body.to_job(defaults)
    first, *others = body.to_jobs(defaults)
    if others:
        raise RequestError("A row of a batch takes one prompt; give each its own line.", param="prompt")
    return first


def reply_fields(line: Line) -> dict[str, Any] | None:
    """What `output_line` needs beyond the job's request. It is kept as the row's `fields`."""
    if line.url == EMBEDDINGS:
        return EmbeddingRequest.parse(line.body).reply_fields()
    if line.url == DECISIONS:
        return DecisionRequest.parse(line.body).reply_fields()
    if line.url == RESPONSES:
        return ResponseRequest.parse(line.body).reply_fields()
    echo = Echo(line.body.get("echo") is True, line.body.get("max_tokens") == 0)
    return echo._asdict() if any(echo) else None


def output_line(endpoint: str, row: BatchJob) -> dict[str, Any]:
    line = {"id": f"batch_req_{row.id.removeprefix('job_')}", "custom_id": row.custom_id}
    if row.state == "cancelled" or (row.error and row.error["code"] == BATCH_EXPIRED["code"]):  # it got no answer
        error = row.error or _ROW_CANCELLED
        return line | {"response": None, "error": {"code": error["code"], "message": error["message"]}}
    body: Any
    if row.error:
        reworded = _REWORDINGS[endpoint](row.error) if endpoint in _REWORDINGS else row.error
        status, body = replies.failure_status(row.error), {"error": reworded}
    elif endpoint == EMBEDDINGS:
        status, body = 200, embeddings(row, row.fields)
    elif endpoint == DECISIONS:
        status, body = 200, decision(row, row.fields or {})
    elif endpoint == RESPONSES:
        status, body = 200, response(row, row.fields or {})
    elif endpoint == CHAT:
        status, body = 200, replies.chat_completion(row)
    else:
        status, body = 200, replies.text_completion([row], Echo(**row.fields or {}))
    return line | {"response": {"status_code": status, "request_id": row.id, "body": body}, "error": None}
