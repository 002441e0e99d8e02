"""Version 0.1 stored a choice's reasoning inside its text. Such an outcome is read as if it were stored today."""

from typing import Any

_START, _END = "<think>", "</think>"


def brought_up_to_date(outcome: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    """Its reasoning was never counted, so `reasoning_tokens` is 0."""
    if "starts_in_reasoning" not in outcome:
        return outcome
    outcome = outcome.copy()
    is_open = outcome.pop("starts_in_reasoning")
    is_chat = request.get("messages") or request.get("as_user_turn")
    answer_format = (request.get("response_format") or {}).get("type", "text")
    was_bound = answer_format != "text" or request.get("regex") or request.get("choices")  # from its first token on
    choices = [
        choice | (_parts(choice["text"], is_open) if is_chat and not was_bound else {"reasoning": None})
        for choice in outcome["choices"]
    ]
    return outcome | {"choices": choices, "usage": outcome["usage"] | {"reasoning_tokens": 0}}


def _parts(text: str, is_open: bool) -> dict[str, str | None]:
    if not is_open and not text.lstrip().startswith(_START):
        return {"reasoning": None}
    reasoning, _, answer = (text if is_open else text.lstrip().removeprefix(_START)).partition(_END)
    return {"reasoning": reasoning.strip(), "text": answer.lstrip()}
