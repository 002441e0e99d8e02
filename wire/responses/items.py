"""The items of a response's `input`, and the chat messages that they stand for."""

from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import Discriminator, Tag

from promptmill.core.fields import FilledText, Text
from promptmill.core.records import Json
from promptmill.core.tools import CalledFunction
from promptmill.core.validation import shown
from promptmill.wire.fields import Nullable, lacking, refuse_lacking_fields, text_of

_TEXT_PARTS = ("input_text", "output_text")
_ITEMS = ("message", "function_call", "function_call_output", "reasoning")


class InputText(Nullable):
    type: Literal["input_text", "output_text"]
    text: Text
    # Here and below, fields without a use are accepted so that a response's output can be sent back as it is.
    annotations: list[Any] | None = None
    logprobs: list[Any] | None = None
    parsed: Any = None
    prompt_cache_breakpoint: Any = None


class _Item(Nullable):
    id: str | None = None
    status: str | None = None


class MessageItem(_Item):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Text | list[InputText]
    phase: str | None = None


class CallItem(CalledFunction, _Item):
    type: Literal["function_call"]
    call_id: FilledText


class CallOutputItem(_Item):
    type: Literal["function_call_output"]
    call_id: FilledText
    output: Text | list[InputText]
    name: str | None = None


class ReasoningItem(_Item):
    """As in a chat completion, the model does not see its earlier reasoning."""

    type: Literal["reasoning"]
    summary: list[Any] | None = None
    content: list[Any] | None = None
    encrypted_content: str | None = None


def _kind(item: Any) -> Any:
    return (item.get("type") or "message") if isinstance(item, dict) else "message"


InputItem = Annotated[
    Annotated[MessageItem, Tag("message")]
    | Annotated[CallItem, Tag("function_call")]
    | Annotated[CallOutputItem, Tag("function_call_output")]
    | Annotated[ReasoningItem, Tag("reasoning")],
    Discriminator(_kind),
]


def readable(item: Any, place: str) -> Any:
    """Runs before validation, so that an error names the kind of item or media instead of a field of it."""
    if not isinstance(item, dict):
        return item
    if _kind(item) not in _ITEMS:
        raise lacking(f"An item of type {shown(item['type'])}", f"{place}.type")
    refuse_lacking_fields(item, f"{place}.")
    for name in ("content", "output") if _kind(item) != "reasoning" else ():
        for index, part in enumerate(item[name] if isinstance(item.get(name), list) else ()):
            if isinstance(part, dict) and part.get("type", "input_text") not in _TEXT_PARTS:
                raise lacking(f"Content of type {shown(part['type'])}", f"{place}.{name}[{index}].type")
    return {name: value for name, value in item.items() if name != "parsed_arguments"}  # from openai's parse()


def as_messages(items: Iterable[MessageItem | CallItem | CallOutputItem | ReasoningItem]) -> list[Json]:
    messages: list[Json] = []
    for item in items:
        match item:
            case MessageItem():
                messages.append({"role": item.role, "content": text_of(item.content)})
            case CallOutputItem():
                messages.append({"role": "tool", "tool_call_id": item.call_id, "content": text_of(item.output)})
            case CallItem():  # calls belong to the assistant's turn that they follow
                if not messages or messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "content": ""})
                function = {"name": item.name, "arguments": item.arguments}
                call = {"id": item.call_id, "type": "function", "function": function}
                messages[-1].setdefault("tool_calls", []).append(call)
    return messages
