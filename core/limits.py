"""The configurable limits on one request. They hold alike for a job, a completion and a batch's row."""

from typing import Any

from promptmill.core.encoder_requests import EncoderRequest
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import Sampling
from promptmill.core.settings import Settings

MAX_OBJECT_KEYS = 300_000  # room for a `logit_bias` on every token
MAX_CHOICES = 20_000
MAX_CHOICES_CHARS = 500_000  # of all together


def check_limits(request: Sampling | EncoderRequest, settings: Settings) -> None:
    if isinstance(request, EncoderRequest):
        return
    if request.n > settings.max_n:
        message = over_limit(f"`n` is {request.n:,}", settings.max_n, "max_n")
        raise RequestError(message, param="n", code="limit_exceeded")
    if (count := len(request.stop_strings)) > settings.max_stop_strings:
        message = over_limit(f"`stop` has {count:,} strings", settings.max_stop_strings, "max_stop_strings")
        raise RequestError(message, param="stop", code="limit_exceeded")
    if (length := max(map(len, request.stop_strings), default=0)) > settings.max_stop_length:
        message = over_limit(f"A `stop` string has {length:,} characters", settings.max_stop_length, "max_stop_length")
        raise RequestError(message, param="stop", code="limit_exceeded")
    count, length = len(request.choices or ()), sum(map(len, request.choices or ()))
    if count > MAX_CHOICES or length > MAX_CHOICES_CHARS:
        message = (
            f"`choices` has {count:,} strings of {length:,} characters in all; "
            f"the limits are {MAX_CHOICES:,} and {MAX_CHOICES_CHARS:,}."
        )
        raise RequestError(message, param="choices", code="limit_exceeded")


def check_depth(data: Any, settings: Settings) -> None:
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(settings.max_nesting):
        if (keys := max((len(item) for item in level if isinstance(item, dict)), default=0)) > MAX_OBJECT_KEYS:
            message = f"A JSON object has {keys:,} keys; the limit is {MAX_OBJECT_KEYS:,}."
            raise RequestError(message, code="limit_exceeded")
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        if not (level := [child for child in children if isinstance(child, (dict, list))]):
            return
    raise too_deep(settings)


def too_deep(settings: Settings) -> RequestError:
    message = over_limit("The JSON is nested too many levels deep", settings.max_nesting, "max_nesting")
    return RequestError(message, code="limit_exceeded")


def backlog_is_full(rows: int, settings: Settings) -> str:
    return over_limit(f"{rows:,} rows are waiting for this model", settings.max_backlog_rows, "max_backlog_rows")


def over_limit(what: str, limit: int, setting: str) -> str:
    """A message that names the limit and the way to raise it."""
    return f"{what}; the limit is {limit:,} (PROMPTMILL_{setting.upper()})."
