"""`reduce`: one answer to a list of any length."""

from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import Any, Self

from pydantic import Field, model_validator

from promptmill.files.records import column_key
from promptmill.pipeline.dataset import Count, TemplateText
from promptmill.pipeline.parting import Item, parts_of
from promptmill.pipeline.prompts import Prompt, Prompts
from promptmill.pipeline.rows import EMPTY, Cells, Rejection, Row, identity, seed_of
from promptmill.pipeline.steps.asking import Asker, Seeds
from promptmill.pipeline.steps.base import Context, Name, Use
from promptmill.pipeline.steps.chaining import Chaining
from promptmill.pipeline.steps.shaping import items_in
from promptmill.pipeline.templates.columns import RowError, is_blank
from promptmill.pipeline.templates.template import Template

_FEWEST_SPARE_TOKENS, _MOST_SPARE_TOKENS = 64, 512  # for what a chat template adds, which only a worker knows


class Reduce(Chaining):
    """Answers the prompt for as many items as fit, and then for those answers, until one is left."""

    listed: Name = Field(alias="column", description="A list. In the prompts it holds as many items as fit.")
    prompt: TemplateText = Field(description="The user's turn, which shows the list.")
    combine: TemplateText | None = Field(None, description="The prompt for a list of answers. Default: `prompt`.")
    tokens: Count | None = Field(None, description="Fill a prompt up to this many. Default: the model's context.")

    @model_validator(mode="after")
    def _shows_the_list(self) -> Self:
        for name, source in (("prompt", self.prompt), ("combine", self.combine or self.prompt)):
            shown = [column for text in (self.context, source) if text for column in Template(text).columns]
            if column_key(self.listed) not in map(column_key, shown):
                raise ValueError(f"`{name}` must show the list `{self.listed}`, or its items would be left out")
        return self

    def templates(self) -> Iterator[tuple[str, str]]:
        yield from super().templates()
        yield from [("combine", self.combine)] if self.combine else []

    def reads(self) -> Iterator[Use]:
        yield Use("column", self.listed)
        yield from super().reads()

    def counts_tokens(self, default_model: str) -> list[str]:
        return self.asks(default_model)

    def prompts(self, context: Context) -> "_ListPrompts":
        return _ListPrompts(self, context)

    def _asker(self, context: Context) -> Asker:
        ask_once, model = super()._asker(context), self.model or context.model
        first = self.prompts(context)
        later = self.model_copy(update={"prompt": self.combine or self.prompt}).prompts(context)
        seed = context.seed if self.seed is None else self.seed

        def tokens_in(prompt: Prompt) -> int:
            turns = prompt.shown.get("messages") or [{"content": prompt.shown["prompt"]}]
            return sum(context.count_tokens(model, turn["content"]) for turn in turns)

        def ask(row: Row, prompt: Prompt, _: Seeds) -> Generator[Any, Any, Rejection | None]:
            room, items, prompts = _room(context.context_tokens(model), prompt.settings), first.items(row.cells), first
            while items and (prompts is first or len(items) > 1):
                prompt_of = partial(prompts.of, row.cells)
                parts = yield from self._parts(items, prompt_of, tokens_in, room, are_answers=prompts is later)
                # A lone answer waits for the next level. So each cell shortens the list, and the loop ends.
                asked = {at: prompt_of(part) for at, part in enumerate(parts) if prompts is first or len(part) > 1}
                if not asked:
                    raise RowError(
                        f"the answers do not shrink: no two of them fit a prompt of {min(room, self.tokens or room):,} "
                        f"tokens. Ask for shorter ones, lower `max_tokens`{', or raise `tokens`' * bool(self.tokens)}."
                    )
                # No other part of the list has a say in a cell's seed, or a new item would change them all.
                seeded = [(own, partial(seed_of, seed, own.shown, row.round, row.sample)) for own in asked.values()]
                answered = yield from self._together(ask_once, row, [*seeded])
                if isinstance(answered, Rejection):
                    return answered
                answers = {at: copy.cells[self.into] for at, copy in zip(asked, answered, strict=True)}
                items, prompts = [answers.get(at, part[0]) for at, part in enumerate(parts)], later
            row.cells[self.into] = items[0] if items else None
            return None if items else Rejection(EMPTY)

        return ask

    def _parts(
        self,
        items: list[Any],
        prompt_of: Callable[[list[Any]], Prompt],
        tokens_in: Callable[[Prompt], int],
        room: int,
        are_answers: bool,
    ) -> Generator[None, Any, list[list[Any]]]:
        most_tokens, measured = min(room, self.tokens or room), []
        for number, item in enumerate(items, 1):
            if (alone := tokens_in(prompt_of([item]))) > room:
                what = "an answer" if are_answers else f"item {number:,} of `{self.listed}`"
                advice = "Ask for shorter ones" if are_answers else "Cut it with a `chunk` step first"
                raise RowError(
                    f"{what} alone makes a prompt of {alone:,} tokens, and beside the answer the model's context has "
                    f"room for {max(0, room):,}. {advice}, or lower `max_tokens`."
                )
            measured.append(Item(identity(item), alone, tokens_in(prompt_of([item, item])) - alone))
            yield None
        parts, unchecked = [], [items[part.start : part.stop] for part in reversed(parts_of(measured, most_tokens))]
        while unchecked:  # tokens do not add up exactly, as in a numbered list
            if len(part := unchecked.pop()) == 1 or tokens_in(prompt_of(part)) <= most_tokens:
                parts.append(part)
            else:
                unchecked += [part[len(part) // 2 :], part[: len(part) // 2]]
            yield None
        return parts


class _ListPrompts(Prompts):
    def __init__(self, step: Reduce, context: Context) -> None:
        super().__init__(step, step.settings(context.defaults), context.has_decimal_commas)
        self._listed = step.listed

    def items(self, cells: Cells) -> list[Any]:
        """Raises RowError."""
        cell = Row(cells).cell(self._listed)
        return [item for item in items_in(self._listed, cell) if not is_blank(item)]

    def of(self, cells: Cells, items: list[Any]) -> Prompt:
        others = {name: cell for name, cell in cells.items() if column_key(name) != column_key(self._listed)}
        return super().make(others | {self._listed: items})

    def make(self, cells: Cells) -> Prompt:
        """For the checks that every row gets. The whole list may be too long for a template."""
        items = self.items(cells)
        return self.of(cells, items[:1]) if items else Prompt({}, self._settings, {}, None, [], False)


def _room(context_tokens: int, settings: Cells) -> int:
    """For a prompt's own text. A prompt that was truncated would lose items."""
    longest = min(context_tokens - settings["max_tokens"], settings.get("truncate_prompt_tokens", context_tokens))
    return int(longest - min(max(context_tokens // 8, _FEWEST_SPARE_TOKENS), _MOST_SPARE_TOKENS))
