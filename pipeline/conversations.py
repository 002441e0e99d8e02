"""The usual layouts of fine-tuning data, as `messages`."""

from collections.abc import Mapping
from typing import Any

from promptmill.core.messages import Message
from promptmill.core.validation import shown
from promptmill.files.jsonl import parse_json
from promptmill.pipeline.templates.columns import RowError, is_blank

ALPACA_COLUMNS = ("instruction", "input", "context", "history")
_OTHER_KEYS = {"from": "role", "value": "content", "parts": "content"}  # ShareGPT's and Gemini's
_OTHER_ROLES = {"human": "user", "developer": "system"} | dict.fromkeys(("gpt", "chatgpt", "bot", "model"), "assistant")
# Other keys, such as `weight`, are notes for training. These change what the model reads, so they are never dropped.
_READ_KEYS = {*Message.model_fields, "function_call"}


def as_messages(column: str, value: Any) -> list[dict[str, Any]]:
    try:
        turns = parse_json(value) if isinstance(value, str) else value  # in a table they are JSON text
    except ValueError as error:
        raise RowError(f"`{column}` must be an array of messages, and its text is {error}", param=column) from None
    if not (isinstance(turns, list) and turns and all(isinstance(turn, dict) for turn in turns)):
        message = f'`{column}` must be an array of {{"role", "content"}} objects, not {shown(value)}'
        raise RowError(message, param=column)
    return [_message(turn) for turn in turns]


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
