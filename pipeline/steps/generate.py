"""`generate`: a model's answer in a new column."""

import logging
from collections.abc import Generator, Iterator
from typing import Annotated, Any, Self, get_args

from pydantic import ConfigDict, Field, model_validator

from promptmill.core.fields import JsonObject, OneOrMore
from promptmill.core.outcomes import Choice, Completion
from promptmill.core.requests import CONSTRAINTS, Sampling
from promptmill.core.validation import validate
from promptmill.files.jsonl import parse_json
from promptmill.pipeline.cells import Answer, Cell, draws
from promptmill.pipeline.checks import CHECK_FAILED, REASON_OF_FLAW, Checks, flaw_of, schema_in, with_calls
from promptmill.pipeline.dataset import DEFAULT_MAX_TOKENS, MAX_SAMPLES, Count, DatasetSpec, Pattern
from promptmill.pipeline.labels.tally import Labelled, LabelTally
from promptmill.pipeline.memory import Seen
from promptmill.pipeline.prompts import Prompt, Prompts
from promptmill.pipeline.rows import Cells, Child, Flaw, FlawKind, Rejection, Row
from promptmill.pipeline.steps.asking import Asker, Asking, Detail, Seeds, safely
from promptmill.pipeline.steps.base import Context, Operation, RowOperation, Run, Use, Wait
from promptmill.pipeline.steps.call import FunctionNames, refusal
from promptmill.pipeline.templates.columns import RowError

CHECKS = {"min_chars", "max_chars", "must_match", "must_not_match", "near_duplicates"}
_DETAILS = tuple(name for name in get_args(Detail) if name != "label_mass")
_REMARK_OF_FLAW = {"empty": "empty_answer"}

log = logging.getLogger(__name__)

Patterns = Annotated[list[Pattern], OneOrMore, Field(max_length=32)]


class Generate(Sampling, Asking):
    """Puts a model's answer in a new column, and in INTO_flaw whether it is cut off or empty."""

    model_config = ConfigDict(serialize_by_alias=True)

    schema_: JsonObject | None = Field(
        None,
        alias="schema",
        description="Answer in JSON; `into` holds the value. A recipe file may name a JSON file beside it.",
    )
    as_text: bool = Field(False, description="`into` holds a JSON answer's text, and not its value.")
    samples: int = Field(1, ge=1, le=MAX_SAMPLES, description="Rows to make of each, with an answer apiece.")
    attempts: int = Field(3, ge=1, le=100, description="Answers to try before a row that fails a check is rejected.")
    min_chars: Count | None = Field(None, description="A shorter answer fails.")
    max_chars: Count | None = Field(None, description="A longer answer fails.")
    must_match: Patterns = Field([], description="An answer that lacks this pattern fails.")
    must_not_match: Patterns = Field([], description="An answer that has this pattern fails.")
    must_finish: bool | None = Field(
        None, description="True: a flawed answer fails. False: it is written even where no column marks it."
    )
    near_duplicates: float | None = Field(None, ge=0.3, le=1, description="An answer this like an earlier one fails.")
    check: FunctionNames = Field(
        [], description="Your own function, as in checks.py:valid. If false, the answer fails."
    )
    check_row: bool = Field(False, description="A check gets the row too. `run` sets it by the function's parameters.")

    _DETAILS = _DETAILS

    @model_validator(mode="after")
    def _has_one_schema(self) -> Self:
        if self.schema_ is not None and (self.response_format or self.regex or self.choices):
            raise ValueError("give at most one of `schema`, `response_format`, `regex` and `choices`")
        return self

    def as_dataset(self, defaults: dict[str, Any]) -> DatasetSpec:
        """Its settings and checks follow a dataset's rules. Raises RequestError."""
        own = self.model_dump(include={*Sampling.model_fields, *CHECKS}, exclude_unset=True, exclude_none=True)
        if self.schema_ is not None:
            own["response_format"] = {"type": "json_schema", "json_schema": {"schema": self.schema_}}
        if own.keys() & CONSTRAINTS:
            defaults = {name: value for name, value in defaults.items() if name not in CONSTRAINTS}
        fields = defaults | own
        return validate(DatasetSpec, {"max_tokens": max(DEFAULT_MAX_TOKENS, fields.get("min_tokens", 0))} | fields)

    def settings(self, defaults: dict[str, Any]) -> Cells:
        return self.as_dataset(defaults).sampling()

    def further_columns(self) -> list[str]:
        may_bring_tools = not (self.prompt or self.messages) and (self.conversation or not self.details)
        implied = {"tool_calls": self.tools or may_bring_tools, "logprobs": self.logprobs is not None}
        named = [name for name in _DETAILS if name != "reasoning" and (name in self.details or implied.get(name))]
        return [*named, "flaw", *["reasoning"] * self.asks_for_reasoning]

    def reads(self) -> Iterator[Use]:
        yield from super().reads()
        if self.check_row:
            yield Use("check", None)

    def functions(self) -> Iterator[tuple[str, str]]:
        return (("check", name) for name in self.check)

    def generates(self) -> list[str]:
        return [self.into, *[self.column("tool_calls")] * ("tool_calls" in self.further_columns())]

    def rows_made(self) -> int | None:
        return None if self.when else self.samples

    def values_of(self, column: str) -> list[Any] | None:
        return self.choices if column == self.into else None

    def report(self, state: dict[str, Any] | None) -> LabelTally | None:
        return LabelTally.of_choices(self.choices, state) if self.choices else None

    def operations(self, context: Context) -> list[Operation]:
        prompts = self.prompts(context)
        repeating = [self._repeating(context, prompts)] if self.samples > 1 or self.settings_from_columns else []
        return [*repeating, *self._asking(context, prompts, self._asker(context))]

    def _repeating(self, context: Context, prompts: Prompts) -> RowOperation:
        applies = self._applies(context, prompts)

        def run(row: Row) -> Run:
            try:
                samples = prompts.own_settings(row.cells).get("n", self.samples) if safely(applies, row) else 1
            except RowError:  # the next operation reports it
                samples = 1
            if samples == 1:
                yield row
            else:
                for index in range(samples):
                    yield Child({}, row.sample * samples + index)

        return run

    def _asker(self, context: Context) -> Asker:
        spec, model = self.as_dataset(context.defaults), self.model or context.model
        checks = Checks(spec) if spec.selects or self.must_finish else None
        seen = Seen(context.journal("answers"), self.near_duplicates) if self.near_duplicates else None
        is_allowed = context.keeps_cut_off if self.must_finish is None else not self.must_finish
        flaw_column = self.column("flaw")

        def ask(row: Row, prompt: Prompt, seeds: Seeds) -> Generator[Cell | Wait, Any, Rejection | None]:
            schema = schema_in(prompt.settings)
            for attempt in range(self.attempts if draws(prompt.settings) else 1):
                request = prompt.request | {"seed": seeds(attempt)}
                answer: Answer = yield Cell(model, request, is_retry=attempt > 0)
                self._fill_details(row, request, answer)
                if answer.error or not isinstance(answer.outcome, Completion):
                    return self._failure(answer)
                choice = (outcome := answer.outcome).choices[0]
                flaw, reason, value = self._judged(choice, None if choice.tool_calls else schema, checks)
                row.cells |= {self.into: choice.text if self.as_text or choice.tool_calls else value, flaw_column: flaw}
                refused = None
                if self.check and not (reason or (schema and choice.tool_calls)):
                    refused = yield from refusal(self.check, value, row.cells if self.check_row else None)
                    reason = refused.reason if refused else None
                if seen and not reason:
                    yield Wait.EARLIER_LEFT
                    reason = seen.repetition(row, value)
                if not reason:
                    break
            if flaw:
                row.flaws += (Flaw(flaw, flaw_column, is_allowed),)
            if reason:
                return refused or Rejection(reason)
            if flaw:
                row.note(_REMARK_OF_FLAW.get(flaw, flaw))
            if self.choices and request.get("choices") == self.choices:
                row.note(Labelled(choice.text, choice.label_mass))
            self._keep_conversation(row, request, outcome, choice.text)
            return None

        return ask

    def _judged(
        self, choice: Choice, schema: Cells | None, checks: Checks | None
    ) -> tuple[FlawKind | None, str | None, Any]:
        """The answer's flaw, the reason to reject it, and what it says."""
        text = with_calls(choice.text, choice.tool_calls)
        try:
            flaw = flaw_of(choice, schema)
            reason = REASON_OF_FLAW[flaw] if flaw and self.must_finish else checks and checks.fault(text, schema)
        except (MemoryError, OSError):  # not this answer's doing, so no verdict may rest on it
            raise
        except Exception:
            log.exception("The checks of `%s` broke on an answer, so it is rejected", self.into)
            return None, CHECK_FAILED, text
        if reason or schema is None:
            return flaw, reason or None, text
        try:
            return flaw, None, parse_json(text)
        except ValueError:  # such as a key that it repeats
            return flaw, None if self.as_text else "schema", text
