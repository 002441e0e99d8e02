"""The one shape of every error reply: OpenAI's."""

from typing import Any

from typing_extensions import TypedDict

from promptmill.core.records import JobError
from promptmill.core.validation import shown
from promptmill.wire.replies import failure_status

_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ErrorDetail(TypedDict):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(TypedDict):
    error: ErrorDetail


class ApiError(Exception):
    def __init__(self, status: int, message: str, *, param: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.param = param
        self.code = code

    @property
    def body(self) -> ErrorReply:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    @property
    def headers(self) -> dict[str, Any]:
        if self.status == 401:
            return {"WWW-Authenticate": "Bearer"}
        if self.status in (429, 503):
            return {"Retry-After": "1"}
        # OpenAI's clients repeat a 409 or a 500 unless told that it would not help.
        return {"x-should-retry": "false"} if self.status in (409, 500) else {}


def job_failure(error: JobError) -> ApiError:
    """A failed job's stored error, as the answer to the request that made the job."""
    return ApiError(failure_status(error), error["message"], param=error["param"], code=error["code"])


def not_found(kind: str, object_id: str, param: str | None = None) -> ApiError:
    return ApiError(404, f"There is no {kind} with the id {shown(object_id)}.", param=param, code=f"{kind}_not_found")
