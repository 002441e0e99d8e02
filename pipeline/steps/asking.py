"""What the steps that ask a model share."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Self

from pydantic import Field, model_validator

from promptmill.core.fields import FilledText
from promptmill.pipeline.cells import Cell, cell_key
from promptmill.pipeline.dataset import TemplateText
from promptmill.pipeline.rows import BAD_ROW, NOT_TRIED, Cells, Rejection, Row
from promptmill.pipeline.steps.base import (
    Hold,
    Name,
    Result,
    Stage,
    Step,
    Surroundings,
    Use,
    uses,
)
from promptmill.pipeline.steps.output import Turns, turn_uses
from promptmill.pipeline.templates.columns import Columns, RowError, is_blank
from promptmill.pipeline.templates.formulas import Condition, Predicate
from promptmill.pipeline.templates.template import Template

DRY_RUN_ROWS = 8
_COLUMN_ENDINGS = ("", "_confidence", "_logprobs", "_reasoning", "_tool_calls")


class Asking(Step):
    into: Name = Field(description="The new column.")
    prompt: TemplateText | None = Field(None, description="The user's turn, with {{ column }} for a row's cells.")
    messages: Turns | None = Field(None, description="A conversation, in place of `prompt`.")
    system: TemplateText | None = Field(None, description="A system prompt; a template too.")
    context: TemplateText | None = Field(None, description="Goes first in the user's turn, so steps share its work.")
    model: FilledText | None = Field(None, description="Defaults to the recipe's model.")
    when: Condition | None = Field(None, description="Rows for which this is false pass with an empty cell.")
    beside: Name | None = Field(
        None, description="An earlier step's `into`. This one gets the same seeds, and does not see that answer."
    )
    keep_failed: bool = Field(False, description="A row whose cell fails passes with an empty cell, too.")

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give either `prompt` or `messages`")
        roles = [turn.compiled()[0] for turn in self.messages or ()]
        if roles and "user" not in roles:
            raise ValueError("`messages` needs a user's turn")
        if self.system and "system" in roles:
            raise ValueError("give `system` or a system turn in `messages`, not both")
        return self

    def reads(self) -> Iterator[Use]:
        for name in ("system", "context", "prompt"):
            yield from uses(name, Template(getattr(self, name) or ""))
        yield from turn_uses(self.messages)
        if self.when:
            yield from uses("when", Predicate(self.when).template)
        if self.beside:
            yield Use("beside", self.beside)

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)

    def _applies(self) -> Callable[[Row], bool]:
        condition = Predicate(self.when) if self.when else None
        return lambda row: condition is None or bool(condition(row.cells))

    def _dry_run_gate(self, around: Surroundings) -> list[Stage]:
        applies, passed = self._applies(), count()

        def take(row: Row, has_turn: bool) -> Result:
            if not has_turn:
                return Hold.WAITING
            return Rejection(NOT_TRIED) if safely(applies, row) and next(passed) >= DRY_RUN_ROWS else None

        return [Stage(take)] if around.is_dry_run else []

    def _cell_maker(self, around: Surroundings) -> Callable[[Row, Cells], Cell]:
        """From a row and the settings for its request."""
        prompt_of, model = _Prompts(self), self.model or around.model
        own = {use.column for use in self.writes()}  # or {{ row }} would show them, with any answer that failed
        own |= {f"{self.beside}{ending}" for ending in _COLUMN_ENDINGS if self.beside}

        def cell_for(row: Row, settings: Cells) -> Cell:
            columns = Columns({name: cell for name, cell in row.cells.items() if name not in own})
            request = settings | prompt_of(columns)
            if row.attempt == 0 and prompt_of.has_gap(columns):
                row.remark("empty_cell")
            return Cell(cell_key(around.variants[model], request), model, row.stage, row.attempt > 0, request)

        return cell_for

    def _asking(self, ask: Callable[[Row], Cell], use: Callable[[Row, Cells, bool], Result]) -> Stage:
        """`use` is given the row's answer, and whether it has its turn."""
        applies, empty = self._applies(), dict.fromkeys(str(use.column) for use in self.writes())

        def attempt(row: Row, has_turn: bool) -> Result:
            if row.answer is None:
                row.cells |= empty
                return ask(row) if applies(row) else None
            if row.answer.is_error:
                return Rejection(row.answer.fields["code"], row.answer.fields["message"])
            result = use(row, row.answer.fields, has_turn)
            if result is None and row.answer.fields["truncated_tokens"]:
                row.remark("truncated")
            return result

        def attempt_and_forgive(row: Row, has_turn: bool) -> Result:
            try:
                result = attempt(row, has_turn)
            except RowError as error:
                result = Rejection(BAD_ROW, str(error))
            if not isinstance(result, Rejection):
                return result
            row.remark(result)
            row.cells |= empty
            return None

        return Stage(attempt_and_forgive if self.keep_failed else attempt)


def safely(applies: Callable[[Row], bool], row: Row) -> bool:
    """A row on which `when` fails goes on to the stage that reports it."""
    try:
        return applies(row)
    except RowError:
        return False


class _Prompts:
    def __init__(self, step: Asking) -> None:
        self._context = Template(step.context) if step.context else None
        self._turns = [("system", Template(step.system))] if step.system else []
        self._turns += [turn.compiled() for turn in step.messages or ()] or [("user", Template(step.prompt or ""))]
        self._is_plain = step.prompt is not None
        asked = [template for role, template in self._turns if role != "system"] + [*filter(None, [self._context])]
        self._asked = asked
        self._columns = sorted({name for template in asked for name in template.columns})
        self._has_fallback = any(template.optional for template in asked)

    def has_gap(self, columns: Columns) -> bool:
        return any(template.blank_columns(columns) for template in self._asked)

    def __call__(self, columns: Columns) -> Cells:
        messages = [{"role": role, "content": template.render_alone(columns)} for role, template in self._turns]
        messages = [turn for turn in messages if turn["role"] != "system" or not is_blank(turn["content"])]
        first = next(turn for turn in messages if turn["role"] == "user")
        if self._context and not is_blank(context := self._context.render_alone(columns)):
            first["content"] = f"{context}\n\n{first['content']}"
        has_no_cell = self._columns and not self._has_fallback and all(is_blank(columns.get(n)) for n in self._columns)
        if has_no_cell or is_blank(first["content"]):
            raise RowError(f"the prompt's cells are empty ({', '.join(self._columns)})")
        if self._is_plain and len(messages) == 1:  # which also suits a model without a chat template
            return {"prompt": first["content"], "as_user_turn": True}
        return {"messages": messages}
