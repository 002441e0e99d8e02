"""What the steps that ask a language model share."""

from collections.abc import Callable, Generator, Iterator
from functools import cached_property
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from promptmill.core.fields import FilledText
from promptmill.core.outcomes import Completion
from promptmill.pipeline.cells import Answer, Cell, draws
from promptmill.pipeline.conversations import conversation_of
from promptmill.pipeline.memory import Counts
from promptmill.pipeline.prompts import SOURCES, Prompt, Prompts, PromptSpec
from promptmill.pipeline.row_settings import refuse_likely_data
from promptmill.pipeline.rows import BAD_ROW, MISSING_VALUE, Cells, Rejection, Row, identity, seed_of
from promptmill.pipeline.steps.base import Context, Name, RowOperation, Run, Step, Use, Wait, are_skipped, skip, uses
from promptmill.pipeline.templates.columns import RowError
from promptmill.pipeline.templates.formulas import Condition, Predicate
from promptmill.pipeline.templates.template import Template

Detail = Literal[
    "label_mass",
    "tool_calls",
    "finish_reason",
    "seed",
    "prompt_tokens",
    "completion_tokens",
    "error",
    "closed_early",
    "logprobs",
    "reasoning",
]
USUAL_DETAILS: list[Detail] = ["finish_reason", "seed", "prompt_tokens", "completion_tokens", "error"]
CONVERSATION = "conversation"  # a row's private cell: what the step with `details` asked, and its answer
FAILURE = "failure"  # another: why that step has an error in place of an answer

Details = Annotated[
    list[Detail],
    BeforeValidator(
        lambda value: USUAL_DETAILS * value if isinstance(value, bool) else value,
        json_schema_input_type=bool | list[Detail],
    ),
]
Seeds = Callable[[int], int]  # by attempt
# Asks for a row's answer and fills the step's columns. It returns why the row failed, if it did.
Asker = Callable[[Row, Prompt, Seeds], Generator[Cell | Wait, Any, Rejection | None]]


class _Filling(Step):
    """A base of its own puts this field first. The order of fields is part of a run's identity."""

    into: Name = Field(description="The new column.")


class Asking(PromptSpec, _Filling):
    model: FilledText | None = Field(None, description="Defaults to the recipe's model.")
    when: Condition | None = Field(None, description="Rows for which this is not true pass with an empty cell.")
    beside: Name | None = Field(
        None, description="An earlier step's `into`. This one gets the same seeds, and does not see that answer."
    )
    keep_failed: bool = Field(False, description="A row whose cell fails passes with an empty cell.")
    details: Details = Field(
        [], description="Further columns. True gives `finish_reason`, `seed`, the token counts and `error`."
    )
    prefix: Annotated[str, Field(max_length=200)] | None = Field(
        None, description="What the names of its further columns begin with. Default: INTO_."
    )
    rename: dict[Name, Name] = Field({}, description="Whole names for further columns, as in `{flaw: problem}`.")

    _DETAILS: ClassVar[tuple[str, ...]]  # those that this kind of step can give

    @model_validator(mode="after")
    def _has_such_details(self) -> Self:
        if unknown := [name for name in self.details if name not in self._DETAILS]:
            raise ValueError(f"this kind of step has no `{unknown[0]}` among its `details`")
        return self

    def settings(self, defaults: dict[str, Any]) -> Cells:
        """The request's fields that are the same for every row. Raises RequestError."""
        raise NotImplementedError

    def further_columns(self) -> list[str]:
        """Their short names, in order."""
        raise NotImplementedError

    def column(self, short_name: str) -> str:
        return self.rename.get(short_name) or f"{f'{self.into}_' if self.prefix is None else self.prefix}{short_name}"

    @cached_property
    def _columns_by_name(self) -> dict[str, str]:
        return {name: self.column(name) for name in self.further_columns()}

    def reads(self) -> Iterator[Use]:
        for name, source in self.templates():
            yield from uses(name, Template(source))
        if self.source_column:
            yield Use("conversation" if self.conversation else "prompt_column", self.source_column)
        yield from (Use("", name, is_optional=True) for name in self.optional_columns())
        if self.when:
            yield from uses("when", Predicate(self.when).template)
        if self.beside:
            yield Use("beside", self.beside)

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)
        yield from (Use("into", self.column(name)) for name in self.further_columns())

    def asks(self, default_model: str) -> list[str]:
        return [self.model or default_model]

    def draws(self, defaults: dict[str, Any]) -> bool:
        return draws(self.settings(defaults))

    def prompts(self, context: Context) -> Prompts:
        return Prompts(self, self.settings(context.defaults), context.has_decimal_commas)

    def _applies(self, context: Context, prompts: Prompts) -> Callable[[Row], bool | None]:
        """None if a missing value decided it. It raises RowError."""
        condition = Predicate(self.when, decimal_comma=context.has_decimal_commas) if self.when else None
        needed = [] if prompts.has_fallback else prompts.columns
        return lambda row: not are_skipped(row, needed) and (condition is None or condition(row.cells))

    def _asking(self, context: Context, prompts: Prompts, ask: Asker) -> list[RowOperation]:
        applies, seeds_of = self._applies(context, prompts), self._seeding(context)
        columns = [str(use.column) for use in self.writes()]
        partners = (step for step in context.earlier_steps if isinstance(step, Asking) and step.into == self.beside)
        unseen = {name for step in partners for name in (step.into, *map(step.column, step.further_columns()))}

        def attempt(row: Row) -> Generator[Cell | Wait, Any, Rejection | None]:
            if not (does_apply := applies(row)):
                if does_apply is None:
                    row.note(MISSING_VALUE)
                self._pass_unanswered(skip(row, columns))
                return None
            prompt = prompts.make(
                {n: cell for n, cell in row.cells.items() if n not in unseen} if unseen else row.cells
            )
            if prompt.own_settings and self.settings_from_columns != "force":
                refuse_likely_data(prompt.own_settings, row.origin.line if row.origin else 1)
            if prompt.blank_columns:
                row.note("empty_cell")
            seeds = yield from seeds_of(row, prompt)
            row.cells |= dict.fromkeys(columns)
            return (yield from ask(row, prompt, seeds))

        def run(row: Row) -> Run:
            try:
                failure = yield from attempt(row)
            except RowError as error:
                row.cells = row.cells | {name: None for name in columns if name not in row.cells}
                failure = Rejection(BAD_ROW, str(error))
            if failure and self.keep_failed:
                row.note(failure)
                row.flaws = tuple(flaw for flaw in row.flaws if flaw.column not in columns)
                row.cells |= dict.fromkeys([self.into] if self.details else columns)
                row.private = row.private | ({FAILURE: failure.reason} if "error" in self.details else {})
                self._pass_unanswered(row)
            else:
                row.rejection = failure
            yield row

        return [*context.limit(lambda row: safely(applies, row)), run]

    def _pass_unanswered(self, row: Row) -> None:
        """The row goes on without the model's answer."""

    def _seeding(self, context: Context) -> Callable[[Row, Prompt], Generator[Wait, Any, Seeds]]:
        """A seed comes from what the model is shown, and from counts that keep equal prompts apart."""
        counts, seed = Counts(context.journal("prompts")), getattr(self, "seed", None)
        seed = context.seed if seed is None else seed
        wording = self.model_dump(include={*SOURCES, "system", "context"})
        rivals = (step for step in context.earlier_steps if isinstance(step, Asking) and not step.beside)
        equal_steps = sum(step.model_dump(include={*wording}) == wording for step in rivals)

        def seeds_of(row: Row, prompt: Prompt) -> Generator[Wait, Any, Seeds]:
            if "questions" in prompt.settings and not (self.details or draws(prompt.settings)):
                return lambda attempt: 0  # nothing depends on it, so the row need not wait
            if (own := prompt.settings.get("seed")) is not None:
                return lambda attempt: seed_of(own, row.sample, attempt) if row.sample or attempt else own
            yield Wait.EARLIER_BEGUN
            asked = row.private.get("asked", {})  # by `into`: the digest of its prompt, and the source of its seeds
            if self.beside in asked:
                digest, source = "", asked[self.beside][1]
                source = identity(source, copy) if (copy := counts.earlier(row, source)) else source
            else:
                digest = identity(prompt.shown)
                equal_prompts = sum(earlier == digest for earlier, _ in asked.values())
                source = identity(seed, digest, row.round, counts.earlier(row, digest), equal_steps, equal_prompts)
            row.private = row.private | {"asked": asked | {self.into: (digest, source)}}
            return lambda attempt: seed_of(source, attempt)

        return seeds_of

    def _fill_details(self, row: Row, request: Cells, answer: Answer) -> None:
        """Also those that the step's settings bring with them."""
        outcome = answer.outcome if isinstance(answer.outcome, Completion) else None
        choice = outcome.choices[0] if outcome else None
        found = {
            "seed": request["seed"] if answer.seed is None else answer.seed,
            "prompt_tokens": outcome.usage.prompt_tokens if outcome else 0,
            "completion_tokens": len(choice.token_ids) or outcome.usage.completion_tokens if outcome and choice else 0,
            "error": answer.error,
            "closed_early": bool(choice and choice.closed_early),
        }
        for name in ("finish_reason", "tool_calls", "logprobs", "reasoning"):
            found[name] = getattr(choice, name, None)
        row.cells |= {column: found[name] for name, column in self._columns_by_name.items() if name in found}
        if found["reasoning"] and "reasoning" in self.details:  # it has a column only if some row has any
            row.cells[self.column("reasoning")] = found["reasoning"]
        if outcome and outcome.usage.truncated_tokens:
            row.note("truncated")

    def _failure(self, answer: Answer) -> Rejection | None:
        """With a column for the error, the reason need not repeat it."""
        if (error := answer.error) is None:
            return None
        return Rejection(answer.state if "error" in self.details else error["code"], error["message"], error["code"])

    def _keep_conversation(self, row: Row, request: Cells, outcome: Completion, text: str) -> None:
        """For chat fine-tuning."""
        if self.details:
            conversation = conversation_of(request, outcome.prompt_text, text, outcome.choices[0].tool_calls)
            row.private = row.private | {CONVERSATION: conversation}

    def _end_conversation(self, row: Row, text: str) -> None:
        """Adds to its last turn."""
        if self.details:
            *asked, last = (conversation := row.private[CONVERSATION])["messages"]
            messages = [*asked, last | {"content": last["content"] + text}]
            row.private = row.private | {CONVERSATION: conversation | {"messages": messages}}


def safely(applies: Callable[[Row], bool | None], row: Row) -> bool:
    """A row on which `when` fails goes on to the operation that reports it."""
    try:
        return bool(applies(row))
    except RowError:
        return False
