"""`converse`: a conversation in which the model plays both sides."""

from collections.abc import Generator, Iterator
from dataclasses import replace
from functools import partial
from typing import Any, Self

from pydantic import Field, model_validator

from promptmill.core.requests import CONSTRAINTS, Sampling
from promptmill.files.writer import cell_text
from promptmill.pipeline.dataset import TemplateText
from promptmill.pipeline.prompts import Prompt, Prompts, PromptSpec, Turn
from promptmill.pipeline.rows import Cells, Rejection, Row, seed_of
from promptmill.pipeline.steps.asking import Asker, Seeds
from promptmill.pipeline.steps.base import Context
from promptmill.pipeline.steps.chaining import Chaining
from promptmill.pipeline.steps.generate import Generate
from promptmill.pipeline.templates.columns import is_blank

_FIRST_MESSAGE = "Write the user's first message to the assistant. Write only that message."
_NEXT_MESSAGE = "Write the user's next message to the assistant. Write only that message."
_OF_BOTH_SIDES = {*Sampling.model_fields, "into", "model", "attempts", "must_finish", "prefix", "rename"}


class Converse(Chaining):
    """Puts a conversation in a new column. The model plays both sides; checks are for the assistant's turns."""

    start: TemplateText | None = Field(None, description="The user's first message. Default: the model writes it.")
    user: TemplateText = Field(description="The system prompt under which the model writes the user's turns.")
    assistant: TemplateText | None = Field(None, description="The system prompt for the assistant's turns.")
    turns: int = Field(3, ge=1, le=100, description="How often each side speaks.")

    UNSUITED = (*Chaining.UNSUITED, "prompt", "system", "context", "raw")

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        return self  # in place of the rule for a prompt

    def templates(self) -> Iterator[tuple[str, str]]:
        return ((name, source) for name in ("start", "user", "assistant") if (source := getattr(self, name)))

    def values_of(self, column: str) -> None:
        return None

    def prompts(self, context: Context) -> Prompts:
        """All that the model is given, for the seeds to come from. It is never sent in this form."""
        given = PromptSpec(messages=[Turn(user=source) for _, source in self.templates()])
        return Prompts(given, self.settings(context.defaults), context.has_decimal_commas)

    def _asker(self, context: Context) -> Asker:
        shared = self.model_dump(include=_OF_BOTH_SIDES - {*CONSTRAINTS}, exclude_unset=True)
        # After a transcript, a small model may go on to write the reply too.
        shared["stop"] = [*self.as_dataset(context.defaults).stop_strings, "\nAssistant:"]
        user = Generate(**shared, prompt=self.user, min_chars=1)
        free = {name: value for name, value in context.defaults.items() if name not in CONSTRAINTS}
        askers = {"user": user._asker(replace(context, defaults=free)), "assistant": super()._asker(context)}
        settings = {"user": user.settings(free), "assistant": self.settings(context.defaults)}

        def ask(row: Row, prompt: Prompt, seeds: Seeds) -> Generator[Any, Any, Rejection | None]:
            texts = (turn["content"] for turn in prompt.shown["messages"])
            given = dict(zip((name for name, _ in self.templates()), texts, strict=True))
            messages = [_message("user", given["start"])] if self.start else []
            while len(messages) < 2 * self.turns and not (messages and is_blank(messages[-1]["content"])):
                role = "assistant" if len(messages) % 2 else "user"
                system = [] if is_blank(given.get(role)) else [_message("system", given[role])]
                shown = {"messages": system + (messages if role == "assistant" else [_transcript(messages)])}
                own = prompt._replace(shown=shown, settings=settings[role]), partial(_seed, seeds, len(messages))
                answered = yield from self._together(askers[role], row, [own])
                if isinstance(answered, Rejection):
                    row.cells[self.into] = [*messages, _message(role, row.cells[self.into] or "")]
                    return answered
                said = answered[0].cells[self.into]
                messages.append(_message(role, cell_text(said).strip().removeprefix(f"{role.capitalize()}:")))
            row.cells[self.into] = messages
            return None

        return ask


def _message(role: str, content: Any) -> Cells:
    return {"role": role, "content": cell_text(content).strip()}


def _transcript(messages: list[Cells]) -> Cells:
    """With the roles swapped instead, the assistant would speak first, which many chat templates refuse."""
    turns = [f"{message['role'].capitalize()}: {message['content']}" for message in messages]
    return _message("user", "\n\n".join([*turns, _NEXT_MESSAGE if turns else _FIRST_MESSAGE]))


def _seed(seeds: Seeds, turn: int, attempt: int) -> int:
    return seed_of(seeds(attempt), turn)
