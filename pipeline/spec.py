"""A recipe: the `recipe` object of a batch, which a YAML file spells too."""

import math
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from typing import Annotated, Any, NamedTuple, Self, get_args

from pydantic import BaseModel, Field, model_validator

from promptmill.core.fields import FilledText, JsonObject, Seed, Strict
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import Sampling
from promptmill.core.validation import suggestion, validate
from promptmill.files.records import column_key
from promptmill.pipeline.dataset import Count, InputSpec, TemplateText
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.base import Name, Step
from promptmill.pipeline.steps.choosing import Distinct, Keep, Pick
from promptmill.pipeline.steps.decide import Decide
from promptmill.pipeline.steps.generate import Generate
from promptmill.pipeline.steps.output import Output
from promptmill.pipeline.steps.sample import Sample
from promptmill.pipeline.steps.shaping import Chunk, Explode, Set
from promptmill.pipeline.templates.columns import no_such_column
from promptmill.pipeline.templates.formulas import Condition

MAX_STEPS = 100
MAX_TEMPLATES = 500
MAX_DRAWN_ROWS = 100_000
OUTPUT = "output"
_NOT_IN_RECIPES = {
    "n": "use `samples` for several answers to a row",
    "prompt_logprobs": "a recipe has no column for them",
}


class OneStep(Strict):
    """Has exactly one of these."""

    sample: Sample | None = None
    chunk: Chunk | None = None
    generate: Generate | None = None
    decide: Decide | None = None
    set: Annotated[dict[Name, TemplateText], Field(min_length=1)] | None = Field(None, description="New columns.")
    explode: Explode | None = None
    keep: Condition | None = Field(None, description="Keeps the rows for which this is true.")
    distinct: Distinct | None = None
    pick: Pick | None = None

    @model_validator(mode="after")
    def _is_one_step(self) -> Self:
        given = [name for name, value in self if value is not None]
        if len(given) > 1:
            raise ValueError(f"has both `{given[0]}` and `{given[1]}`; each step begins with its own dash")
        if not given:
            raise ValueError("is empty; a step's fields are indented further than its name")
        return self

    def unwrapped(self) -> tuple[str, Step]:
        kind, body = next((name, value) for name, value in self if value is not None)
        return kind, Set(columns=body) if self.set else Keep(expression=body) if self.keep else body


class NamedStep(NamedTuple):
    name: str
    path: str  # as an error's `param` has it
    step: Step


class Recipe(Strict):
    """Makes a dataset in several steps."""

    model: FilledText | None = Field(None, description="Defaults to the service's model.")
    seed: Seed = Field(0, description="Every cell's seed is derived from this one.")
    defaults: Sampling | None = Field(None, description="Sampling fields for the steps that do not set them.")
    input: InputSpec | None = Field(None, description="How to read the input file.")
    draw: int | None = Field(None, ge=1, le=MAX_DRAWN_ROWS, description="Take only this many input rows, at random.")
    steps: list[OneStep] = Field(min_length=1, max_length=MAX_STEPS)
    output: Output | None = Field(None, description="What to write. Default: every column.")
    target: Count | None = Field(None, description="Go round again until exactly this many rows reach the end.")
    max_attempts: Count | None = Field(
        None, description="Give up once this many rows are written or rejected. Default: 10 times the target."
    )
    dry_run: bool = Field(False, description="Give only a few rows to each step that asks a model.")

    @model_validator(mode="before")
    @classmethod
    def _is_quick_to_compile(cls, data: Any) -> Any:
        steps = data.get("steps") if isinstance(data, dict) else None
        bodies = (
            [item for step in steps if isinstance(step, dict) for item in step.items()] if type(steps) is list else []
        )
        lists = [body if kind == "set" else body.get("messages") for kind, body in bodies if isinstance(body, dict)]
        if sum(len(items) for items in lists if isinstance(items, list | dict)) > MAX_TEMPLATES:
            raise ValueError(f"its steps have more than the limit of {MAX_TEMPLATES} messages and `set` columns")
        return data

    @model_validator(mode="after")
    def _gives_its_output_the_tools(self) -> Self:
        for step in (one.generate for one in self.steps):
            if self.output and step and step.tools:
                self.output.add_tools(step.into, [tool.model_dump(exclude_none=True) for tool in step.tools])
                if self.output.has_tools and "tools" in self.output.columns:
                    raise ValueError("`output.columns` names `tools`, which the calls in `output.messages` need")
        return self

    @cached_property
    def named_steps(self) -> list[NamedStep]:
        """`output` comes last, if there is one."""
        named, seen = [], Counter[str]()
        for index, (kind, step) in enumerate(one.unwrapped() for one in self.steps):
            name = f"{kind} {step.into}" if hasattr(step, "into") else kind
            seen[name] += 1
            name += f" {seen[name]}" if seen[name] > 1 else ""
            named.append(NamedStep(name, f"recipe.steps[{index}].{kind}", step))
        return named + ([NamedStep(OUTPUT, "recipe.output", self.output)] if self.output else [])

    @property
    def needs_input(self) -> bool:
        return self.steps[0].sample is None

    @property
    def sampling_defaults(self) -> dict[str, Any]:
        return self.defaults.model_dump(exclude_unset=True, exclude_none=True) if self.defaults else {}

    def as_given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def rows_made(self) -> int:
        """Of each input row, by the steps at the start that say how many they make."""
        samples = takewhile(lambda step: isinstance(step, Sample), (named.step for named in self.named_steps))
        return math.prod(step.rows_made() for step in samples if isinstance(step, Sample))

    def models(self, default: str) -> list[str]:
        """Those that it needs a worker for. `chunk` needs one for its tokenizer."""
        steps = (named.step for named in self.named_steps if isinstance(named.step, Asking | Chunk))
        return list(dict.fromkeys(getattr(step, "model", None) or self.model or default for step in steps))

    def columns_read(self) -> list[str] | None:
        """Of the input, by its steps and its output. None if a template takes the row as a whole."""
        made = {column_key(use.column or "") for named in self.named_steps for use in named.step.writes()}
        read = dict.fromkeys(use.column for named in self.named_steps for use in named.step.reads())
        return None if None in read else [name for name in read if name and column_key(name) not in made]

    def columns_made(self) -> list[str]:
        return [str(use.column) for named in self.named_steps for use in named.step.writes()]

    def columns_written(self, input_columns: list[str]) -> list[str]:
        return self.output.names() if self.output else input_columns + self.columns_made()

    def check_columns(self, input_columns: list[str] | None) -> None:
        """Raises RequestError. None stands for an input that has not been read yet."""
        known = {column_key(name): name for name in input_columns or ()}
        made_later = set(map(column_key, self.columns_made()))
        for _, path, step in self.named_steps:
            for field, column, is_optional in step.reads():
                if input_columns is None or column is None or is_optional or column_key(column) in known:
                    continue
                if column_key(column) in made_later:
                    raise _fault(path, field, f"`{column}` is not there yet, as no earlier step makes it")
                raise _fault(path, field, no_such_column(column, known.values()).message, "missing_column")
            for field, column, _ in step.writes():
                if (key := column_key(str(column))) in known:
                    raise _fault(path, field, f"it would overwrite the column `{known[key]}`; choose another name")
                known[key] = str(column)


def parse_recipe(data: Any) -> Recipe:
    """Makes every check that needs no input. Raises RequestError, whose `param` begins with `recipe`."""
    try:
        recipe = validate(_Holder, {"recipe": data}).recipe
    except RequestError as error:
        if error.code == "unknown_parameter" and "Did you mean" not in error.message:
            raise RequestError(
                error.message + _nearest_field(error.param or ""), param=error.param, code=error.code
            ) from None
        raise
    if recipe.max_attempts and (not recipe.target or recipe.max_attempts < recipe.target):
        raise _fault("recipe", "max_attempts", "it needs a `target` that is no higher")
    if recipe.defaults and recipe.defaults.seed is not None:
        raise _fault("recipe", "defaults.seed", "give `seed` beside `defaults`, so that each cell gets its own")
    if recipe.defaults and recipe.defaults.tools:
        raise _fault("recipe", "defaults.tools", "give them in a step, which then has a column for the calls")
    for path, sampling in _samplings(recipe):
        for name in _NOT_IN_RECIPES.keys() & sampling.model_fields_set:
            raise _fault(path, name, _NOT_IN_RECIPES[name])
        if isinstance(sampling, Generate):
            try:
                sampling.as_dataset(recipe.sampling_defaults).check_tools()
            except (RequestError, ValueError) as error:
                raise _fault(path, "", str(error).removeprefix("Invalid request: ")) from None
    recipe.check_columns(None)
    validate(_Storable, {"recipe": data})
    return recipe


class _Holder(Strict):
    recipe: Recipe


class _Storable(Strict):
    recipe: JsonObject


def _samplings(recipe: Recipe) -> Iterator[tuple[str, Sampling]]:
    yield from [("recipe.defaults", recipe.defaults)] if recipe.defaults else []
    yield from ((path, step) for _, path, step in recipe.named_steps if isinstance(step, Generate))


def _fault(path: str, field: str, cause: str, code: str = "invalid_value") -> RequestError:
    param = f"{path}.{field}" if field else path
    return RequestError(f"Invalid `{param}`: {cause.rstrip('.')}.", param=param, code=code)


def _nearest_field(param: str) -> str:
    *owners, name = re.sub(r"\[\d+\]", "", param).split(".")
    model: type[BaseModel] | None = _Holder
    for owner in owners:
        field = model.model_fields.get(owner) if model else None
        model = _model_in(field.annotation) if field else None
    names = [field.alias or known for known, field in model.model_fields.items()] if model else []
    if model is OneStep and not suggestion(name, names):
        return f" The steps are {', '.join(names)}; a step's fields are indented further than its name."
    return suggestion(name, names)


def _model_in(annotation: Any) -> type[BaseModel] | None:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return annotation
    return next(filter(None, map(_model_in, get_args(annotation))), None)
