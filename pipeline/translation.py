"""A dataset's fields are a short way to write a recipe of one step. This spells it out."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from promptmill.core.requests import PROMPT_SETTINGS
from promptmill.files.records import BadLine, column_key
from promptmill.pipeline.dataset import DatasetSpec, InputSpec
from promptmill.pipeline.labels.spec import LearningSpec
from promptmill.pipeline.prompts import OTHER_COLUMNS, USUAL_COLUMNS, Prompts, PromptSpec
from promptmill.pipeline.spec import Recipe, stored_recipe
from promptmill.pipeline.steps.asking import USUAL_DETAILS, Asking
from promptmill.pipeline.steps.embed import DEFAULT_COLUMN
from promptmill.pipeline.steps.encoding import text_uses
from promptmill.pipeline.steps.generate import CHECKS
from promptmill.pipeline.survey import InputReport, InputSummary, survey_file
from promptmill.pipeline.templates.columns import no_such_column
from promptmill.pipeline.templates.placeholders import foreign_placeholder
from promptmill.pipeline.templates.template import Template

_NO_PROMPT = "Pass `dataset.prompt_column` or `dataset.template`, or `dataset.input_format` text for a prompt a line."
_PASSED_ON = ("prompt_column", "system", "raw", "replace_final_message", "continue_final_message")
_OF_A_DECISION = ("labels", "scale", "gold", "calibrate", "thinking")
_NAMED_APART = ("flaw", "guess", "reasoning")  # an input with such a column changes the name of no other


def given_fields(spec: DatasetSpec) -> dict[str, Any]:
    given = spec.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    return {name: value for name, value in given.items() if value != DatasetSpec.model_fields[name].default}


def prompt_fields(spec: DatasetSpec) -> dict[str, Any]:
    """Of a step that shows the model what the dataset would."""
    given = given_fields(spec)
    fields = {"prompt": spec.template} if spec.template else {} if spec.prompt_column else {"find_prompt": True}
    fields |= {name: given[name] for name in _PASSED_ON if name in given}
    reads_settings = "force" if spec.force_row_settings else True
    return fields | ({} if spec.ignore_row_settings else {"settings_from_columns": reads_settings})


def recipe_of(spec: DatasetSpec, summary: InputSummary | None = None) -> Recipe:
    """Its columns depend on what the input holds."""
    summary, given = summary or InputSummary("", ""), given_fields(spec)
    taken, prefix = set(map(column_key, summary.columns)), ""
    kind, step = ("decide", _deciding(spec)) if spec.label_list else ("generate", _generating(spec, summary))
    recipe: dict[str, Any] = {name: given[name] for name in ("model", "encoder", "seed") if name in given}
    if reading := {name: value for name, value in given.items() if name in InputSpec.model_fields}:
        recipe["input"] = reading
    if spec.embed:
        embedding = {"embed": {"text": spec.embed, "into": free_name(DEFAULT_COLUMN, taken)}}
        recipe |= {"encoder": spec.encoder or spec.model} if spec.model else {}
        return Recipe.model_validate(recipe | {"steps": [*_by_meaning(spec, spec.embed), embedding]})
    if spec.label_list and (defaults := {name: own for name, own in spec.sampling().items() if name != "thinking"}):
        recipe["defaults"] = defaults
    if spec.learn:
        while taken & {prefix + name for name in ("output", "confidence", "decided_by")}:
            prefix += "gen_"
        naming = {"into": f"{prefix}output", "prefix": prefix, "rename": {"by": f"{prefix}decided_by"}}
        recipe |= {"steps": [{"decide": _learning(spec) | naming}], "reason_column": free_name("rejected", taken)}
        return Recipe.model_validate(recipe)
    while any(column_key(prefix + name) in taken for name in _added(spec, step["details"])):
        prefix += "gen_"
    apart = ["reasoning", *(["guess"] * bool(step.get("gold")) if spec.label_list else ["flaw"])]
    renamed = {name: own for name in apart if (own := free_name(prefix + name, taken)) != prefix + name}
    naming = {"prefix": prefix} | ({"rename": renamed} if renamed else {})
    recipe["steps"] = [{kind: {"into": f"{prefix}output", **prompt_fields(spec), **step, **naming}}]
    recipe["steps"] += _by_meaning(spec, f"{prefix}output")
    if spec.target:
        recipe |= {"target": spec.target, "max_attempts": spec.attempts_allowed}
        recipe |= {"balance": spec.balance} if spec.balance else {}
    return stored_recipe(recipe | {"reason_column": free_name(f"{prefix}rejected", taken)})


def _by_meaning(spec: DatasetSpec, column: str) -> list[dict[str, Any]]:
    return [{"distinct": {"column": column, "meaning": spec.same_meaning}}] if spec.same_meaning else []


def _deciding(spec: DatasetSpec) -> dict[str, Any]:
    own = {name: value for name, value in given_fields(spec).items() if name in _OF_A_DECISION}
    return own | {"probabilities": True, "keep_failed": True, "details": ["label_mass", *USUAL_DETAILS, "reasoning"]}


def _learning(spec: DatasetSpec) -> dict[str, Any]:
    given = given_fields(spec)
    learn = {"text": spec.learn} | {name: given[name] for name in LearningSpec.model_fields if name in given}
    own = {name: value for name, value in given.items() if name in _OF_A_DECISION}
    return (prompt_fields(spec) if spec.asks_a_model else {}) | own | {"learn": learn, "keep_failed": True}


def _generating(spec: DatasetSpec, summary: InputSummary) -> dict[str, Any]:
    step = spec.sampling() | {name: own for name, own in given_fields(spec).items() if name in {*CHECKS, "samples"}}
    details = [*["tool_calls"] * summary.has_tools, *USUAL_DETAILS]
    details += ["closed_early"] * (summary.has_constraints or summary.has_tools) + ["logprobs"] * summary.has_logprobs
    step |= {"attempts": 1} if spec.selects else {"keep_failed": True}
    step |= {"must_finish": True} if spec.target else {}
    return step | ({"as_text": True} if summary.has_constraints else {}) | {"details": [*details, "reasoning"]}


def _added(spec: DatasetSpec, details: list[str]) -> list[str]:
    of_labels = ["confidence", *(f"p_{label}" for label in spec.label_list)] if spec.label_list else []
    return ["output", *of_labels, *(name for name in details if name not in _NAMED_APART)]


def free_name(name: str, taken: set[str]) -> str:
    """`taken` holds the keys of columns."""
    while column_key(name) in taken:
        name = f"gen_{name}"
    return name


def check_dataset(spec: DatasetSpec, path: Path, filename: str) -> InputReport:
    """Like a recipe's check, in the words of a dataset's fields."""
    report = survey_file(recipe_of(spec), path, filename)
    if report.summary.columns and (misfit := misfit_of(spec, report.summary.columns)):
        report.refuse(misfit)
    report.summary.notices += dataset_notices(spec, report.summary)
    report.forgive(spec)
    return report


def misfit_of(spec: DatasetSpec, columns: list[str]) -> BadLine | None:
    """The fault of a file that lacks a column which the dataset needs, or of a template that misnames one."""
    keys = set(map(column_key, columns))
    needed = {spec.prompt_column: "prompt_column"} if spec.prompt_column else {}
    for field in ("template", "system"):
        if source := getattr(spec, field):
            if mistake := foreign_placeholder(source, columns):
                return BadLine(None, f"`dataset.{field}` {mistake}", "invalid_value", f"dataset.{field}")
            template = Template(source)
            needed |= {name: field for name in template.columns if name not in template.optional}
    needed |= {column: field for field in ("gold", "balance", "embed") if (column := getattr(spec, field))}
    needed |= (
        {use.column: "learn" for use in text_uses("", spec.learn) if use.column and not use.is_optional}
        if spec.learn
        else {}
    )
    for name, field in needed.items():
        if column_key(name) not in keys:
            return BadLine.of(no_such_column(name, columns, f"dataset.{field}"))
    if spec.asks_a_model and not (spec.template or spec.prompt_column or keys & {*USUAL_COLUMNS, *OTHER_COLUMNS}):
        return BadLine(None, f"{no_such_column('prompt', columns)} {_NO_PROMPT}", "no_prompt", "dataset.template")
    return None


def dataset_notices(spec: DatasetSpec, summary: InputSummary | None = None) -> Iterator[str]:
    shown = PromptSpec(**prompt_fields(spec))
    yield from shown.notices()
    if spec.gold and ((prompts := Prompts(shown, {})).reads_whole_row or column_key(spec.gold) in prompts.data_keys):
        yield "The prompt shows the model the column of `dataset.gold`, so the accuracy will mean little."
    if (spec.label_list or spec.learn) and not spec.asks_for_reasoning:
        unused = (name for name in spec.sampling() if name not in (*PROMPT_SETTINGS, "thinking"))
        yield from (f"`dataset.{name}` has no effect on labels, which are weighed." for name in unused)
    if summary and spec.learn and (own := recipe_of(spec, summary).steps[0].decide) and own.prefix:
        yield f"The input has `output`, `confidence` or `decided_by`, so the added fields begin with {own.prefix}."
    if summary and isinstance(step := recipe_of(spec, summary).leading_step, Asking) and step.prefix:
        taken = set(map(column_key, summary.columns))
        clash = next(name for name in _added(spec, list(step.details)) if column_key(name) in taken)
        yield f"The input has a column `{clash}`, so the added fields begin with {step.prefix}."
