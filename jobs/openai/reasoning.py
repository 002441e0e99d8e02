"""Separates a leading <think>...</think> block from the answer, in a whole text or as it streams."""

from typing import Literal, NamedTuple

OPENING, CLOSING = "<think>", "</think>"


class Parts(NamedTuple):
    reasoning: str
    content: str


class ReasoningSplitter:
    """However a text is cut into pieces, the parts that come out join to the same two strings.

    Only a block at the very start counts: an answer may well talk about <think> tags.
    Whitespace around the reasoning and before the answer belongs to the markup and is dropped.
    """

    def __init__(self, starts_in_reasoning: bool = False) -> None:
        self._state: Literal["undecided", "opened", "reasoning", "closed", "content"]
        self._state = "opened" if starts_in_reasoning else "undecided"
        self._held = ""

    def feed(self, text: str, *, final: bool = False) -> Parts:
        text, self._held = self._held + text, ""
        reasoning = ""
        if self._state == "undecided":
            text = self._decide(text, final)
        if self._state == "opened" and (text := text.lstrip()):
            self._state = "reasoning"
        if self._state == "reasoning":
            reasoning, text = self._reason(text, final)
        if self._state == "closed" and (text := text.lstrip()):
            self._state = "content"
        return Parts(reasoning, text)

    def _decide(self, text: str, final: bool) -> str:
        start = text.lstrip()
        if start.startswith(OPENING):
            self._state = "opened"
            return start.removeprefix(OPENING)
        if OPENING.startswith(start) and not final:
            self._held = text
            return ""
        self._state = "content"
        return text

    def _reason(self, text: str, final: bool) -> Parts:
        reasoning, closing, rest = text.partition(CLOSING)
        if closing:
            self._state = "closed"
        elif not final:
            begun = next((size for size in range(len(CLOSING) - 1, 0, -1) if text.endswith(CLOSING[:size])), 0)
            reasoning = text[: len(text) - begun].rstrip()
            self._held = text[len(reasoning) :]
        return Parts(reasoning.rstrip(), rest)


def split_reasoning(text: str, starts_in_reasoning: bool) -> Parts:
    return ReasoningSplitter(starts_in_reasoning).feed(text, final=True)
