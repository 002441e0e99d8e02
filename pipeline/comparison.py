"""Two sets of a dataset's settings over the same few rows: the `compare` object of a batch, and the recipe for it."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from promptmill.core.fields import FilledText, Strict
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import PROMPT_SETTINGS, Sampling
from promptmill.files.records import column_key
from promptmill.pipeline.dataset import DatasetSpec, InputSpec, TemplateText
from promptmill.pipeline.judging import judge_steps, task_of
from promptmill.pipeline.spec import Recipe, parse_recipe
from promptmill.pipeline.survey import InputReport, survey_file
from promptmill.pipeline.templates.template import Template
from promptmill.pipeline.translation import dataset_notices, given_fields, misfit_of, prompt_fields, recipe_of

DEFAULT_ROWS = 20
MAX_ROWS = 1000
COLUMNS = {"a": "compared_a", "b": "compared_b"}
SHARED_FIELDS = {
    *("seed", "ignore_row_settings", "force_row_settings", "replace_final_message", "continue_final_message"),
    *InputSpec.model_fields,
}
_SAMPLING_FIELDS = Sampling.model_fields.keys() - {"seed", "n", "logprobs", "prompt_logprobs"}
OWN_FIELDS = {"model", "template", "prompt_column", "system", "labels", "scale", *_SAMPLING_FIELDS}


class Comparison(Strict):
    """Answers the same rows in two ways, with the same seeds."""

    a: DatasetSpec = Field(description="The first way.")
    b: DatasetSpec = Field(description="What differs from `a`. Null leaves a field of `a` out.")
    gold: FilledText | None = Field(None, description="The column of known answers, to score both sides with.")
    rows: int | None = Field(
        None, ge=1, le=MAX_ROWS, description=f"How many rows to draw. Default: `limit`, or else {DEFAULT_ROWS}."
    )
    judge: FilledText | None = Field(None, description="A model that says which answer is better, in both orders.")
    judge_task: TemplateText | None = Field(
        None, description="What the judge takes for the task. Default: the prompts."
    )

    @model_validator(mode="before")
    @classmethod
    def _starts_b_from_a(cls, data: Any) -> Any:
        if not (isinstance(data, dict) and isinstance(data.get("a"), dict) and isinstance(data.get("b"), dict)):
            return data
        return data | {"b": {name: value for name, value in (data["a"] | data["b"]).items() if value is not None}}

    @model_validator(mode="after")
    def _is_fair(self) -> Self:
        for side, spec in (("a", self.a), ("b", self.b)):
            spec.check_tools()
            if spec.gold:
                raise _fault(side, "gold", "Give `gold` beside `a` and `b`, as it scores both.")
            for name in sorted(given_fields(spec).keys() - OWN_FIELDS - SHARED_FIELDS):
                raise _fault(side, name, f"`dataset.{name}` does not apply to a comparison.")
            if spec.label_list and spec.asks_for_reasoning:
                raise _fault(side, "thinking", "In a comparison, labels are weighed without `dataset.thinking`.")
        has_labels = any(spec.label_list for spec in self.sides.values())
        for name in self.differences:
            if name in SHARED_FIELDS or (has_labels and name in PROMPT_SETTINGS):
                raise _fault("b", name, f"Both sides must have the same `dataset.{name}`.")
        if not self.differences:
            message = "Both sides are the same. Give each its own prompt, model or other setting."
            raise RequestError(message, param="compare.b", code="invalid_value")
        return self

    @model_validator(mode="after")
    def _can_be_judged(self) -> Self:
        faults = {
            "`dataset.judge_task` needs `dataset.judge`.": self.judge_task and not self.judge,
            "`dataset.judge` reads texts. Score labels and tool calls with `dataset.gold`.": (
                self.judge and any(spec.label_list or spec.tools for spec in (self.a, self.b))
            ),
            "The whole `row` would tell the judge whose answer is which. Give `dataset.judge_task` its columns.": (
                self.judge and Template(self._task).reads_whole_row
            ),
        }
        for message in filter(faults.get, faults):
            raise RequestError(message, param="compare.judge", code="invalid_value")
        return self

    @property
    def _task(self) -> str:
        return self.judge_task or task_of(self.a, self.b)

    @property
    def sides(self) -> dict[str, DatasetSpec]:
        """With `gold`, which a dataset takes only for labels."""
        return {name: getattr(self, name).model_copy(update={"gold": self.gold}) for name in COLUMNS}

    @property
    def differences(self) -> list[str]:
        return [name for name in DatasetSpec.model_fields if getattr(self.a, name) != getattr(self.b, name)]

    def as_given(self) -> dict[str, Any]:
        b, others = given_fields(self.b), self.model_dump(exclude={"a", "b"}, exclude_none=True)
        return {"a": given_fields(self.a), "b": {name: b.get(name) for name in self.differences}} | others

    @cached_property
    def recipe(self) -> Recipe:
        """Raises RequestError."""
        a, b = given_fields(self.a), given_fields(self.b)
        steps = [_step(self.a, into=COLUMNS["a"]), _step(self.b, into=COLUMNS["b"], beside=COLUMNS["a"])]
        return parse_recipe(
            {
                "seed": self.a.seed or 0,
                "input": {name: value for name, value in a.items() if name in InputSpec.model_fields},
                "draw": self.rows or min(self.a.limit or DEFAULT_ROWS, MAX_ROWS),
                "draw_first": self.gold,
                "defaults": {name: a[name] for name in PROMPT_SETTINGS if name in a and a[name] == b.get(name)},
                "steps": steps + (judge_steps(self.judge, self._task, *COLUMNS.values()) if self.judge else []),
            }
        )

    def check_input(self, path: Path, filename: str, reading: InputSpec) -> InputReport:
        """Each side as `run` would check it. Raises RequestError."""
        recipe = self.recipe.model_copy(update={"input": reading})
        report = survey_file(recipe, path, filename)
        columns = report.summary.columns
        for side, spec in self.sides.items() if columns else ():
            if misfit := misfit_of(spec, columns):
                name = (misfit.param or "").removeprefix("dataset.")
                whose = f" of side {side.upper()}" if name in self.differences else ""
                raise _fault(side, name, f"Invalid `dataset.{name}`{whose}: {misfit.message}")
            alone = recipe_of(getattr(self, side)).model_copy(update={"input": reading})
            own = survey_file(alone, path, filename)
            report.summary.notices += [notice for notice in own.summary.notices if notice not in report.summary.notices]
            if whole_file := [error for error in own.errors if error.line is None]:
                report.refuse(whole_file[0])
        if columns and self.judge_task and (misfit := misfit_of(DatasetSpec(template=self.judge_task), columns)):
            message = f"Invalid `dataset.judge_task`: {misfit.message.removeprefix('`dataset.template` ')}"
            raise RequestError(message, param="compare.judge_task", code="invalid_value")
        for name in recipe.columns_made():
            if name in map(column_key, columns):
                raise RequestError(f"The input has a column `{name}`, which the comparison needs for its answers.")
        report.forgive(reading)
        return report

    def notices(self) -> Iterator[str]:
        yield from (notice for spec in self.sides.values() for notice in dataset_notices(spec))
        if self.judge and self.judge in (self.a.model, self.b.model) and "model" in self.differences:
            yield "The judge wrote one side's answers, and may favour its own."


def _step(spec: DatasetSpec, **naming: str) -> dict[str, Any]:
    """A row that fails on one side still shows the other's answer."""
    given = given_fields(spec)
    step = {**naming, **prompt_fields(spec), "keep_failed": True} | ({"model": spec.model} if spec.model else {})
    if spec.label_list:
        return {"decide": step | {"labels": spec.label_list}}
    return {"generate": step | {name: value for name, value in given.items() if name in _SAMPLING_FIELDS}}


def _fault(side: str, name: str, message: str) -> RequestError:
    return RequestError(message, param=f"compare.{side}.{name}", code="invalid_value")
