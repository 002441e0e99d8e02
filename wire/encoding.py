"""What the requests to an encoder share, and their replies."""

from typing import Any, NotRequired

import pydantic_core
from pydantic import Field
from typing_extensions import TypedDict

from promptmill.core.fields import FilledText
from promptmill.core.outcomes import Encoding
from promptmill.core.records import JobError, Json
from promptmill.wire.fields import Nullable


class EncoderFields(Nullable):
    model: FilledText | None = Field(
        None, description="Default: the service's model if it can serve this, or else the only one that can."
    )
    truncate: bool = Field(False, description="Cut a text that is too long for the model, instead of refusing it.")
    user: str | None = Field(None, description="Without effect.")

    def job_fields(self) -> Json:
        """These protocols have no place for one text's error."""
        model = {"model": self.model} if self.model else {}
        return {**model, "too_long": "truncate" if self.truncate else "refuse", "all_or_nothing": True}


class EncoderUsage(TypedDict):
    prompt_tokens: int
    total_tokens: int
    truncated_tokens: NotRequired[int]


def encoder_usage(outcome: Encoding) -> EncoderUsage:
    usage = EncoderUsage(prompt_tokens=outcome.usage.prompt_tokens, total_tokens=outcome.usage.prompt_tokens)
    if outcome.usage.truncated_tokens:
        usage["truncated_tokens"] = outcome.usage.truncated_tokens
    return usage


def text_error(error: JobError, field: str) -> JobError:
    """A job's error, as the request has it whose `field` lists the texts."""
    if not (error["param"] or "").startswith("texts["):
        return error
    param = field + str(error["param"]).removeprefix("texts")
    advice = " Shorten it, or set `truncate` to true." if error["code"] == "context_length_exceeded" else ""
    return {**error, "param": param, "message": f"`{param}`: {error['message']}{advice}"}


def json_of_floats(value: Any) -> bytes:
    """As ASCII. The standard library would take a quarter as long to write a vector as the model takes to make it."""
    return pydantic_core.to_json(value, ensure_ascii=True)
