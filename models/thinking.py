"""Whether and how a model reasons before it answers, as its tokenizer and its chat template show."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from promptmill.models.vocabulary import REASONING_END, REASONING_START, Vocabulary

_SWITCHES = ("enable_thinking", "thinking")  # what templates call the variable
_USUAL_GAP = "\n\n"
_CHANNEL_LABEL = "thought"  # it follows Gemma 4's start tag
_ANSWER_TAGS = ("<response>", "</response>")  # Granite 3.3's


@dataclass(frozen=True)
class Thinking:
    is_possible: bool
    is_default: bool  # as far as the template tells: a model may also begin to reason of its own accord
    switch: str | None
    start_token_id: int | None  # None if it takes several tokens
    label: bytes  # a token after the start tag that is no part of the reasoning
    closing_ids: list[int]  # they end the reasoning, up to where the answer begins
    gap_ids: list[int]  # those of them that follow the end tag
    answer_tags: tuple[str, str] | None  # the model is told to put them around an answer that follows reasoning


def opens_reasoning(prompt: str) -> bool:
    return prompt.rstrip().removesuffix(_CHANNEL_LABEL).endswith(REASONING_START)


def closes_reasoning(prompt: str) -> bool:
    return prompt.rstrip().endswith(REASONING_END)


def find_thinking(vocabulary: Vocabulary, template_text: str, render: Callable[[dict[str, Any]], str]) -> Thinking:
    """`render` gives the prompt of a short conversation under these variables, or "" if it is refused."""
    usual = on = off = render({})
    for switch in (*_SWITCHES, None):
        on, off = (render({switch: True}), render({switch: False})) if switch else (usual, usual)
        if on != off:
            break
    start, end = vocabulary.reasoning_tags
    start_token_id = vocabulary.id_of(start)
    has_tags = start_token_id is not None or REASONING_END in template_text or REASONING_START in on + off
    line_break, usual_gap = ("\n", _USUAL_GAP) if end == REASONING_END else ("", "")
    gap = off.rpartition(REASONING_END)[2] if closes_reasoning(off) else usual_gap
    tag_ids, closing_ids = vocabulary.encode(line_break + end), vocabulary.encode(line_break + end + gap)
    return Thinking(
        is_possible=bool(usual) and has_tags,
        is_default=opens_reasoning(usual) or (has_tags and usual == on != off),
        switch=switch,
        start_token_id=start_token_id,
        label=_CHANNEL_LABEL.encode() if start == "<|channel>" else b"",
        closing_ids=closing_ids,
        gap_ids=closing_ids[len(tag_ids) :],
        answer_tags=_ANSWER_TAGS if all(tag in on for tag in _ANSWER_TAGS) else None,
    )
