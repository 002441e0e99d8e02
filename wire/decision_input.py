"""The `input` and `instructions` of OpenAI's Decisions API, as text for a model that reads nothing else."""

import json
from itertools import groupby
from typing import Annotated, Any, Literal

from pydantic import Field

from promptmill.core.fields import JsonObject, Text
from promptmill.core.outcomes import RequestError
from promptmill.core.validation import shown
from promptmill.wire.fields import Nullable, text_of


class InputText(Nullable):
    type: Literal["input_text", "output_text"]
    text: Text
    prompt_cache_breakpoint: Any = None


class InputJson(Nullable):
    type: Literal["input_json"]
    data: JsonObject | list[JsonObject]

    @property
    def text(self) -> str:
        return json.dumps(self.data, ensure_ascii=False)


class InputRefusal(Nullable):
    type: Literal["refusal"]
    refusal: Text

    @property
    def text(self) -> str:
        return self.refusal


Content = Text | list[Annotated[InputText | InputJson | InputRefusal, Field(discriminator="type")]]


class InputMessage(Nullable):
    type: Literal["message"] = "message"
    role: Literal["system", "developer", "user", "assistant"]
    content: Content
    phase: str | None = None


class _ToolItem(Nullable):
    call_id: Text
    id: str | None = None
    status: str | None = None


class FunctionCall(_ToolItem):
    type: Literal["function_call"]
    name: Text
    arguments: Text
    namespace: str | None = None


class CustomToolCall(_ToolItem):
    type: Literal["custom_tool_call"]
    name: Text
    input: Text
    namespace: str | None = None


class ToolOutput(_ToolItem):
    type: Literal["function_call_output", "custom_tool_call_output"]
    output: Content


InputItem = InputMessage | FunctionCall | CustomToolCall | ToolOutput
_ITEM_TYPES = ("message", "function_call", "function_call_output", "custom_tool_call", "custom_tool_call_output")
_PART_TYPES = ("input_text", "input_json", "output_text", "refusal")
_TYPES_BY_FIELD = {
    "input": _ITEM_TYPES,
    "questions": ("predicate", "choice", "score"),
    **dict.fromkeys(("content", "output", "instructions"), _PART_TYPES),
}


def check_types(data: Any, place: str = "") -> None:
    """Runs before validation, whose error would name the whole item and not its `type`."""
    for name, types in _TYPES_BY_FIELD.items():
        items = data.get(name) if isinstance(data, dict) else None
        for index, item in enumerate(items if isinstance(items, list) else ()):
            own_place = f"{place}{name}[{index}]"
            if not isinstance(item, dict):
                raise RequestError(f"`{own_place}` must be an object, not {shown(item)}.", param=own_place)
            kind, param = item.get("type") or ("message" if name == "input" else None), f"{own_place}.type"
            if kind == "input_image":
                raise RequestError(f"Images are not supported (`{param}`).", param=param, code="unsupported_parameter")
            if kind not in types:
                message = f"`{param}` must be one of {', '.join(types)}, not {shown(kind)}."
                raise RequestError(message, param=param, code="invalid_value")
            check_types(item, f"{own_place}.")


def prompt_fields(items: str | list[InputItem]) -> dict[str, Any]:
    """The job's `prompt` or `messages`. A lone user turn also suits a model that has no chat template."""
    turns = [("user", items)] if isinstance(items, str) else _turns(items)
    # Many chat templates refuse two turns in a row from one side.
    messages = [
        {"role": role, "content": "\n\n".join(text for _, text in run)}
        for role, run in groupby(turns, key=lambda turn: turn[0])
    ]
    if [message["role"] for message in messages] == ["user"]:
        return {"prompt": messages[0]["content"], "as_user_turn": True}
    return {"messages": messages}


def _turns(items: list[InputItem]) -> list[tuple[str, str]]:
    """Tool calls are only evidence here, so they are told in plain text, which every model reads."""
    turns: list[tuple[str, str]] = []
    tool_names: dict[str, str] = {}
    for index, item in enumerate(items):
        if isinstance(item, InputMessage):
            turns.append(("system" if item.role == "developer" else item.role, text_of(item.content)))
        elif not isinstance(item, ToolOutput):
            tool_names[item.call_id] = item.name
            arguments = item.arguments if isinstance(item, FunctionCall) else item.input
            turns.append(("assistant", f"Calling the tool {item.name} with: {arguments}"))
        elif item.call_id in tool_names:
            turns.append(("user", f"The tool {tool_names[item.call_id]} returned: {text_of(item.output)}"))
        else:
            param = f"input[{index}].call_id"
            raise RequestError(f"`{param}` is {shown(item.call_id)}, and no call before it has that id.", param=param)
    return turns
