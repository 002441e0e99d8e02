"""`generate`: a model's answer in a new column."""

from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import ConfigDict, Field, model_validator

from promptmill.core.fields import JsonObject
from promptmill.core.records import ACCEPTED
from promptmill.core.requests import CONSTRAINTS, Sampling
from promptmill.core.validation import validate
from promptmill.files.jsonl import parse_json
from promptmill.pipeline.cells import Cell
from promptmill.pipeline.checks import Judge
from promptmill.pipeline.dataset import DEFAULT_MAX_TOKENS, MAX_SAMPLES, Count, DatasetSpec, Pattern
from promptmill.pipeline.rows import Cells, Rejection, Row, identity, seed_of
from promptmill.pipeline.steps.asking import Asking, safely
from promptmill.pipeline.steps.base import (
    Hold,
    OneOrMore,
    Result,
    Stage,
    Surroundings,
    Use,
)

_CHECKS = {"min_chars", "max_chars", "must_match", "must_not_match", "near_duplicates"}

Patterns = Annotated[list[Pattern], OneOrMore, Field(max_length=32)]


class Generate(Sampling, Asking):
    """Puts a model's answer in a new column."""

    model_config = ConfigDict(serialize_by_alias=True)

    schema_: JsonObject | None = Field(None, alias="schema", description="Answer in JSON; `into` holds the value.")
    samples: int = Field(1, ge=1, le=MAX_SAMPLES, description="Rows to make of each, with an answer apiece.")
    attempts: int = Field(3, ge=1, le=100, description="Answers to try before a row that fails a check is rejected.")
    min_chars: Count | None = Field(None, description="A shorter answer fails.")
    max_chars: Count | None = Field(None, description="A longer answer fails.")
    must_match: Patterns = Field([], description="An answer that lacks this pattern fails.")
    must_not_match: Patterns = Field([], description="An answer that has this pattern fails.")
    must_finish: bool = Field(False, description="An answer that reaches `max_tokens` fails.")
    near_duplicates: float | None = Field(None, ge=0.3, le=1, description="An answer this like an earlier one fails.")

    @model_validator(mode="after")
    def _has_one_schema(self) -> Self:
        if self.schema_ is not None and (self.response_format or self.regex or self.choices):
            raise ValueError("give at most one of `schema`, `response_format`, `regex` and `choices`")
        return self

    def writes(self) -> Iterator[Use]:
        yield Use("into", self.into)
        if self.logprobs is not None:
            yield Use("logprobs", f"{self.into}_logprobs")
        if self.asks_for_reasoning:
            yield Use("thinking", f"{self.into}_reasoning")
        if self.tools:
            yield Use("tools", f"{self.into}_tool_calls")

    def as_dataset(self, defaults: dict[str, Any]) -> DatasetSpec:
        """Its settings and checks follow a dataset's rules. Raises RequestError."""
        own = self.model_dump(include={*Sampling.model_fields, *_CHECKS}, exclude_unset=True, exclude_none=True)
        if self.schema_ is not None:
            own["response_format"] = {"type": "json_schema", "json_schema": {"schema": self.schema_}}
        if own.keys() & CONSTRAINTS:
            defaults = {name: value for name, value in defaults.items() if name not in CONSTRAINTS}
        fields = defaults | own
        return validate(DatasetSpec, {"max_tokens": max(DEFAULT_MAX_TOKENS, fields.get("min_tokens", 0))} | fields)

    def stages(self, around: Surroundings) -> list[Stage]:
        spec = self.as_dataset(around.defaults)
        sampling, seed = spec.sampling(), around.seed if self.seed is None else self.seed
        checks, is_json = Judge(spec) if spec.selects else None, spec.answer_schema is not None
        cell_for = self._cell_maker(around)

        def ask(row: Row) -> Cell:
            return cell_for(row, sampling | {"seed": seed_of(seed, row.id, self.beside or self.into, row.attempt)})

        def judge(row: Row, answer: Cells, has_turn: bool) -> Result:
            if self.near_duplicates and not has_turn:
                return Hold.WAITING
            text, is_cut_off = answer["text"], answer["finish_reason"] == "length"
            calls = answer.get("tool_calls")
            if is_cut_off and self.must_finish:
                verdict = "cut_off"
            else:
                verdict = checks.verdict(spec, text, answer["finish_reason"], calls) if checks else ACCEPTED
            row.cells[self.into] = text
            if is_json and not calls and verdict == ACCEPTED:
                try:
                    row.cells[self.into] = parse_json(text)
                except ValueError:  # such as a key that it repeats
                    verdict = "schema"
            row.attempt += 1
            if verdict != ACCEPTED and row.attempt < self.attempts:
                return ask(row)
            if self.logprobs is not None:
                row.cells[f"{self.into}_logprobs"] = answer["logprobs"]
            if self.asks_for_reasoning:
                row.cells[f"{self.into}_reasoning"] = answer.get("reasoning")
            if self.tools:
                row.cells[f"{self.into}_tool_calls"] = answer.get("tool_calls")
            if verdict != ACCEPTED:
                return Rejection(verdict)
            if is_cut_off:
                row.remark("closed_early" if answer["closed_early"] else "cut_off")
            if not (calls or text.strip()):
                row.remark("empty_answer")
            return None

        return [*self._repeating(), *self._dry_run_gate(around), self._asking(ask, judge)]

    def _repeating(self) -> list[Stage]:
        applies = self._applies()

        def take(row: Row, _: bool) -> Result:
            # The first keeps the row's id, so that more samples leave the earlier ones as they were.
            ids = (identity(row.id, self.into, index) if index else row.id for index in range(self.samples))
            return row.split((row_id, {}) for row_id in ids) if safely(applies, row) else None

        return [Stage(take)] if self.samples > 1 else []
