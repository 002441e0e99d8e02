"""The turns of a conversation."""

from typing import Any, Literal, Self

from pydantic import model_validator

from promptmill.core.fields import FilledText, Strict, Text
from promptmill.core.tools import EarlierCall


class Message(Strict):
    role: Literal["system", "user", "assistant", "tool"]
    content: Text
    tool_calls: list[EarlierCall] | None = None
    tool_call_id: FilledText | None = None

    @model_validator(mode="before")
    @classmethod
    def _calls_need_no_content(cls, data: Any) -> Any:
        only_calls = isinstance(data, dict) and data.get("tool_calls") and data.get("content") is None
        return data | {"content": ""} if only_calls else data

    @model_validator(mode="after")
    def _has_the_fields_of_its_role(self) -> Self:
        if self.tool_calls and self.role != "assistant":
            raise ValueError("only the role 'assistant' has `tool_calls`")
        if self.tool_call_id and self.role != "tool":
            raise ValueError("only the role 'tool' has a `tool_call_id`")
        return self

    @property
    def characters(self) -> int:
        return len(self.content) + sum(len(call.function.arguments) for call in self.tool_calls or ())
