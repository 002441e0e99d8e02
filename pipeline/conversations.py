"""The usual layouts of fine-tuning data, as `messages` and `tools`."""

from collections.abc import Mapping
from typing import Any

from promptmill.core.messages import Message
from promptmill.core.validation import shown
from promptmill.files.jsonl import parse_json
from promptmill.files.writer import cell_text
from promptmill.pipeline.templates.columns import RowError, is_blank

ALPACA_COLUMNS = ("instruction", "input", "context", "history")
_OTHER_KEYS = {"from": "role", "value": "content", "parts": "content"}  # ShareGPT's and Gemini's
_OTHER_ROLES = {"human": "user", "developer": "system"} | dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant")
_OTHER_ROLES |= dict.fromkeys(("observation", "function", "function_response", "tool_response", "ipython"), "tool")
_CALLING_ROLES = ("function_call", "tool_call")
_SCHEMA_KEYS = ("input_schema", "inputSchema")  # Anthropic's and MCP's names for `parameters`
_MAY_BE_NULL = ("default", "const", "strict")
# Other keys, such as `weight`, are notes for training. These change what the model reads, so they are never dropped.
_READ_KEYS = {*Message.model_fields, "function_call"}


def as_messages(column: str, value: Any) -> list[dict[str, Any]]:
    turns = _decoded(column, value, "an array of messages")
    if not (isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns)):
        message = f'`{column}` must be an array of {{"role", "content"}} objects, not {shown(value)}'
        raise RowError(message, param=column)
    return [_with_tool_calls(column, _message(turn)) for turn in turns]


def conversation_of(request: Mapping[str, Any], prompt_text: str | None, answer: str, calls: Any) -> dict[str, Any]:
    """A request and its answer, for chat fine-tuning. `prompt_text` is that of a prompt which came as token ids."""
    asked = request.get("messages") or [{"role": "user", "content": prompt_text or request["prompt"]}]
    if request.get("continue_final_message"):
        asked, answer = asked[:-1], asked[-1]["content"] + answer
    last = {"role": "assistant", "content": answer} | ({"tool_calls": calls} if calls else {})
    return {"messages": [*asked, last]} | ({"tools": request["tools"]} if request.get("tools") else {})


def as_tools(cell: Any) -> list[dict[str, Any]]:
    """A row's own tools as a request has them, yet to be validated. A blank cell has none."""
    tools = None if is_blank(cell) else _decoded("tools", cell, "an array of tools")
    tools = tools.get("tools", [tools]) if isinstance(tools, dict) else tools or []
    if not (isinstance(tools, list) and all(isinstance(tool, dict) for tool in tools)):
        message = f'`tools` must be an array of {{"name", "parameters"}} objects, not {shown(cell)}'
        raise RowError(message, param="tools")
    return list(map(_tool, _without_nulls(tools) if _is_padded(tools) else tools))


def alpaca_messages(row: Mapping[str, Any]) -> list[dict[str, Any]]:
    """`instruction`, then `input` (Dolly's `context`), after the pairs of any `history`. `output` is not sent."""
    parts = [row[name] for name in ("instruction", "input", "context") if not is_blank(row.get(name))]
    history = row.get("history") or []
    if not (isinstance(history, list) and all(isinstance(pair, list) and len(pair) == 2 for pair in history)):
        raise RowError(f"`history` must be an array of [question, answer] pairs, not {shown(history)}", param="history")
    if not all(isinstance(part, str) for part in parts):
        raise RowError("`instruction`, `input` and `context` must be strings", param="instruction")
    texts = [*(text for pair in history for text in pair), "\n\n".join(parts)]
    return [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(texts)]


def _message(turn: dict[str, Any]) -> dict[str, Any]:
    given = {key: item for key, item in turn.items() if item is not None and item != []}
    message = {_OTHER_KEYS[key]: item for key, item in given.items() if key in _OTHER_KEYS}
    message |= {key: item for key, item in given.items() if key in _READ_KEYS}
    if isinstance(role := message.get("role"), str):
        message["role"] = _OTHER_ROLES.get(role.lower(), role.lower())
    if isinstance(parts := message.get("content"), list):
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        if all(isinstance(text, str) for text in texts):
            message["content"] = "\n".join(map(str, texts))
    return message


def _decoded(column: str, value: Any, expected: str) -> Any:
    """In a table it is JSON text, and from Parquet's type for JSON it can be a list of such texts."""
    try:
        value = parse_json(value) if isinstance(value, str) else value
        if isinstance(value, list):
            return [parse_json(item) if isinstance(item, str) and item.startswith("{") else item for item in value]
    except ValueError as error:
        raise RowError(f"`{column}` must be {expected}, and its text is {error}", param=column) from None
    return value


def _with_tool_calls(column: str, message: dict[str, Any]) -> dict[str, Any]:
    """ShareGPT gives calls a role of their own, and OpenAI's older format a field."""
    calls = message.pop("function_call", None)
    if message.get("role") in _CALLING_ROLES:
        calls, message["role"] = message.pop("content", calls) or "", "assistant"
    elif message.get("role") == "tool" and isinstance(result := message.get("content"), dict | list):
        message["content"] = cell_text(result)
    if (calls := message.get("tool_calls", calls)) is None:
        return message
    expected = 'a conversation whose calls are {"name", "arguments"} objects'
    calls = _decoded(column, calls, expected)
    calls = calls if isinstance(calls, list) else [calls]
    if not all(isinstance(call, dict) for call in calls):
        raise RowError(f"`{column}` must be {expected}, not {shown(calls)}", param=column)
    return message | {"tool_calls": list(map(_call, calls))}


def _call(call: dict[str, Any]) -> dict[str, Any]:
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = function.get("arguments") or function.get("parameters") or {}
    named = {"id": call["id"]} if call.get("id") else {}
    return named | {"type": "function", "function": {"name": function.get("name"), "arguments": cell_text(arguments)}}


def _tool(tool: dict[str, Any]) -> dict[str, Any]:
    given = tool["function"] if isinstance(tool.get("function"), dict) else tool
    function = {"parameters" if key in _SCHEMA_KEYS else key: item for key, item in given.items()}
    if "parameters" in function:
        expected = "tools whose `parameters` are a JSON schema"
        function["parameters"] = _decoded("tools", function["parameters"], expected)
    kind = function.pop("type", None) or tool.get("type") or "function"
    return {"type": kind, "function": function}


def _is_padded(value: Any) -> bool:
    """Tools that have been through a typed table have each other's keys, with nulls where a schema has none."""
    if isinstance(value, dict):
        return any(key not in _MAY_BE_NULL and (item is None or _is_padded(item)) for key, item in value.items())
    return isinstance(value, list) and any(map(_is_padded, value))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
