"""A recipe: the `recipe` object of a batch, which a YAML file spells too."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property, reduce
from operator import getitem
from typing import Annotated, Any, NamedTuple, Self, get_args

from pydantic import BaseModel, Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.fields import FilledText, JsonObject, Seed, Strict
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import Sampling
from promptmill.core.validation import suggestion, validate
from promptmill.files.records import column_key
from promptmill.pipeline.dataset import Count, InputSpec, TemplateText
from promptmill.pipeline.dry_run import DRY_RUN_ROWS
from promptmill.pipeline.other_files import FileUse
from promptmill.pipeline.spot_check import SpotCheck
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.base import Name, Step, Use
from promptmill.pipeline.steps.call import CallStep
from promptmill.pipeline.steps.choosing import Keep, Pick
from promptmill.pipeline.steps.classify import Classify
from promptmill.pipeline.steps.converse import Converse
from promptmill.pipeline.steps.decide import Decide
from promptmill.pipeline.steps.distinct import Distinct
from promptmill.pipeline.steps.embed import Embed
from promptmill.pipeline.steps.generate import Generate
from promptmill.pipeline.steps.group import Group
from promptmill.pipeline.steps.output import Output
from promptmill.pipeline.steps.reduce import Reduce
from promptmill.pipeline.steps.sample import Sample
from promptmill.pipeline.steps.shaping import Chunk, Explode, Set
from promptmill.pipeline.steps.split import Split
from promptmill.pipeline.templates.columns import no_such_column
from promptmill.pipeline.templates.formulas import Condition, Predicate
from promptmill.pipeline.templates.placeholders import foreign_placeholder
from promptmill.pipeline.templates.template import ACCEPTED_EARLIER

MAX_STEPS = 100
MAX_TEMPLATES = 500
MAX_DRAWN_ROWS = 100_000
OUTPUT = "output"
NOT_IN_RECIPES = {
    "n": "use `samples` for several answers to a row",
    "prompt_logprobs": "a recipe has no column for them",
}


class OneStep(Strict):
    """Has exactly one of these."""

    sample: Sample | None = None
    chunk: Chunk | None = None
    generate: Generate | None = None
    decide: Decide | None = None
    embed: Embed | None = None
    classify: Classify | None = None
    set: Annotated[dict[Name, TemplateText], Field(min_length=1)] | None = Field(
        None, description="Adds columns, each written as `NAME: TEMPLATE`."
    )
    explode: Explode | None = None
    keep: Condition | None = Field(None, description="Keeps the rows for which this condition is true.")
    distinct: Distinct | None = None
    pick: Pick | None = None
    group: Group | None = None
    reduce: Reduce | None = None
    split: Split | None = None
    converse: Converse | None = None
    call: CallStep | None = None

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

    model: FilledText | None = Field(None, description="For the steps that name none. Default: the service's.")
    encoder: FilledText | None = Field(None, description="The embedding model. Defaults to the service's.")
    seed: Seed = Field(0, description="Every cell's seed is derived from this one.")
    defaults: Sampling | None = Field(None, description="Sampling fields for the steps that do not set them.")
    input: InputSpec | None = Field(None, description="How to read the input file.")
    draw: int | None = Field(None, ge=1, le=MAX_DRAWN_ROWS, description="Take only this many input rows, at random.")
    draw_first: FilledText | None = Field(None, description="With `draw`, rows that have this column filled go first.")
    steps: list[OneStep] = Field(
        min_length=1, max_length=MAX_STEPS, description="They run in this order, and each reads the columns so far."
    )
    output: Output | None = Field(None, description="What to write. Default: every column.")
    keep_cut_off: bool = Field(False, description="`must_finish: false` for the steps that do not say.")
    reason_column: Name | None = Field(None, description="A rejected row gets its reason here, and no step or detail.")
    target: Count | None = Field(None, description="Write exactly this many whole, distinct rows, as a fair sample.")
    balance: FilledText | None = Field(None, description="Give each value of this column an equal share of the target.")
    max_attempts: Count | None = Field(
        None, description="Give up once this many rows are written or rejected. Default: 10 times the target."
    )
    dry_run: bool | Annotated[int, Field(ge=1, le=MAX_DRAWN_ROWS)] = Field(
        False, description=f"Give only {DRY_RUN_ROWS} rows, or this many, to each step that asks a model."
    )
    spot_check: SkipJsonSchema[SpotCheck | None] = None  # only `verify` sets it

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
                tools = [tool.model_dump(exclude_none=True) for tool in step.tools]
                self.output.add_tools(step.into, step.column("tool_calls"), tools)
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
    def running_steps(self) -> list[NamedStep]:
        """A spot check may stop short of those whose models, functions or files it lacks."""
        return self.named_steps[: self.spot_check.steps if self.spot_check else None]

    @property
    def needs_input(self) -> bool:
        return self.steps[0].sample is None

    @cached_property
    def leading_step(self) -> Asking | None:
        """A first step with `details`, as a dataset's fields make. Its requests are checked with the input."""
        step = self.named_steps[0].step
        return step if isinstance(step, Asking) and step.details and not step.when else None

    @property
    def selection(self) -> Output | None:
        """Its `output`, unless every column is written."""
        return self.output if self.output and (self.output.messages or self.output.columns) else None

    @property
    def split_by(self) -> str | None:
        return self.output.split_by if self.output else None

    @property
    def balance_column(self) -> str:
        """As the step that makes it spells it."""
        own = self.balance or ""
        return next((name for name in self.columns_made()[::-1] if column_key(name) == column_key(own)), own)

    @property
    def is_shuffled(self) -> bool:
        return bool(self.target or self.dry_run)

    @property
    def keeps_input_columns(self) -> bool:
        """Whether each row that is written has all the cells of one input row."""
        return self.selection is None and all(named.step.keeps_cells for named in self.named_steps)

    @property
    def dry_run_rows(self) -> int:
        return DRY_RUN_ROWS if self.dry_run is True else self.dry_run

    @property
    def sampling_defaults(self) -> dict[str, Any]:
        return self.defaults.model_dump(exclude_unset=True, exclude_none=True) if self.defaults else {}

    def as_given(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True, exclude_none=True)

    def rows_made(self) -> int:
        """The most that each input row is sure to become. A target makes them only up to the first model."""
        rows = 1
        for _, _, step in self.named_steps:
            if (own := step.rows_made()) is None or (self.is_shuffled and step.has_cells):
                break
            rows *= own
        return rows

    def asks(self, model: str) -> bool:
        """Whether a step prompts this language model, if it is the default."""
        return any(model in named.step.asks(model) for named in self.named_steps)

    def models(self, default: str) -> list[str]:
        """Those that it needs a worker for, if only for a tokenizer."""
        steps, default = [named.step for named in self.running_steps], self.model or default
        language = [model for step in steps for model in step.asks(default) + step.counts_tokens(default)]
        encoders = [needed.model for step in steps for needed in step.encoders(self.encoder or DEFAULT_ENCODER)]
        return list(dict.fromkeys(language + encoders))

    def other_files(self) -> list[tuple[NamedStep, FileUse]]:
        return [(named, other) for named in self.running_steps for other in named.step.other_files()]

    def with_files(self, ids: dict[str, str]) -> dict[str, Any]:
        """As given, with an upload's id in place of each of these names of other files."""
        given = self.as_given()
        for named, use in self.other_files():
            (fields,) = given["steps"][self.named_steps.index(named)].values()
            reduce(getitem, use.field[:-1], fields)[use.field[-1]] = ids.get(use.file, use.file)
        return given

    @property
    def embeds(self) -> bool:
        """Whether its rows get vectors."""
        return any(step.embed for step in self.steps)

    @property
    def leaves_encoder_open(self) -> bool:
        """Whether a step needs one that nothing names."""
        return any(not needed.model for named in self.named_steps for needed in named.step.encoders(self.encoder or ""))

    def columns_read(self, *, optional: bool = False) -> list[str] | None:
        """Of the input. None if a template takes the row as a whole. With `optional`, also those of no fixed field."""
        made = set(map(column_key, self.columns_made()))
        uses = (use for named in self.named_steps for use in named.step.reads() if optional or not _is_sought(use))
        read = dict.fromkeys([*(use.column for use in uses), *filter(None, [self.balance, self.draw_first])])
        return None if None in read else [name for name in read if name and column_key(name) not in made]

    def refuse_functions(self) -> None:
        """Raises RequestError if it names any, for whoever cannot run them."""
        for _, path, step in self.running_steps:
            for field, _ in step.functions():
                cause = "a service never runs your code. Use `promptmill run`, with or without a server, or Python"
                raise _fault(path, field, cause, "unsupported_parameter")

    def late_columns(self) -> list[str]:
        """Those that are written only if some row has a value for them."""
        steps = (named.step for named in self.named_steps if isinstance(named.step, Asking))
        unasked = (step for step in steps if "reasoning" in step.details and "reasoning" not in step.further_columns())
        return [step.column("reasoning") for step in unasked]

    def notices(self) -> Iterator[str]:
        """A `sample` before it says that one prompt for many rows is meant."""
        for name, _, step in self.named_steps if self.needs_input else ():
            if isinstance(step, Asking):
                yield from (f"{name}: {notice}" for notice in step.notices())

    def columns_made(self) -> list[str]:
        return [str(use.column) for named in self.named_steps for use in named.step.writes()]

    def columns_written(self, input_columns: list[str]) -> list[str]:
        columns = input_columns
        for _, _, step in self.named_steps:
            kept = step.columns_kept()
            columns = [*(columns if kept is None else kept), *(str(use.column) for use in step.writes())]
        return self.selection.names() if self.selection else columns

    def chat_fault(self, written_columns: list[str]) -> str | None:
        """Why its rows cannot be written as conversations."""
        if self.leading_step or (self.output and self.output.messages):
            return None
        if "messages" not in written_columns:
            return "recipe has no `output.messages` to make conversations of"
        for step in filter(None, (one.generate for one in self.steps)):
            if step.find_prompt or column_key(step.source_column or "") == "messages":
                return (
                    f"column `messages` would be written without the answers in `{step.into}`. To write those, give a "
                    "first step `details: true`; to write the column as it is, add `output: {messages: messages}`"
                )
        return None

    def fault_at_end(self, state: dict[str, Any]) -> str | None:
        """Why the dataset will not do, by its last checkpoint."""
        accounts = () if self.dry_run or self.spot_check else state["steps"]
        for (_, _, step), account in zip(self.named_steps, accounts, strict=False):
            is_split_by = any(column_key(str(use.column)) == column_key(self.split_by or "") for use in step.writes())
            if fault := step.fault_at_end(account["remarks"], state.get("splits") if is_split_by else None):
                return fault
        return None

    def check_grouping(self, by: str, input_columns: list[str]) -> None:
        """Raises RequestError if no row can have that column."""
        if column_key(by) not in map(column_key, known := [*input_columns, *self.columns_made()]):
            raise _fault("by", "", no_such_column(by, known).message, "missing_column")

    def check_columns(self, input_columns: list[str] | None) -> None:
        """Raises RequestError. None stands for an input that has not been read yet."""
        known = {column_key(name): name for name in input_columns or ()}
        made_later = set(map(column_key, self.columns_made()))
        dropped: dict[str, str] = {}  # by which step
        for name, path, step in self.named_steps:
            for field, column, is_optional in step.reads():
                if input_columns is None or column is None or is_optional or column_key(column) in known:
                    continue
                if by := dropped.get(column_key(column)):
                    raise _fault(path, field, f"`{column}` is gone, as `{by}` keeps only the columns that it names")
                if column_key(column) in made_later:
                    raise _fault(path, field, f"`{column}` is not there yet, as no earlier step makes it")
                raise _fault(path, field, no_such_column(column, known.values()).message, "missing_column")
            for field, source in step.templates():
                if mistake := foreign_placeholder(source, known.values()):
                    raise _fault(path, field, mistake)
            if (kept := step.columns_kept()) is not None:
                dropped, known = dropped | dict.fromkeys(known, name), {column_key(own): own for own in kept}
            of_labels: set[str] = set()  # labels such as C and C++ are one name to `column_key`
            for field, column, _ in step.writes():
                if (key := column_key(str(column))) in known and (known[key] not in of_labels or column in of_labels):
                    raise _fault(path, field, f"it would overwrite the column `{known[key]}`; choose another name")
                known[key] = str(column)
                of_labels.update([str(column)] * isinstance(step, Decide))
        for field in ("balance", "draw_first") if input_columns is not None else ():
            is_gone = field == "draw_first" and column_key(self.draw_first or "") in dropped
            if (column := getattr(self, field)) and column_key(column) not in known and not is_gone:
                raise _fault("recipe", field, no_such_column(column, known.values()).message, "missing_column")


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
    if recipe.draw_first and not recipe.draw:
        raise _fault("recipe", "draw_first", "it needs `draw`")
    if recipe.defaults and recipe.defaults.seed is not None:
        raise _fault("recipe", "defaults.seed", "give `seed` beside `defaults`, so that each cell gets its own")
    if recipe.defaults and recipe.defaults.tools:
        raise _fault("recipe", "defaults.tools", "give them in a step, which then has a column for the calls")
    for path, sampling in _samplings(recipe):
        for name in NOT_IN_RECIPES.keys() & sampling.model_fields_set:
            raise _fault(path, name, NOT_IN_RECIPES[name])
        if isinstance(sampling, Generate):
            try:
                sampling.as_dataset(recipe.sampling_defaults).check_tools()
            except (RequestError, ValueError) as error:
                raise _fault(path, "", str(error).removeprefix("Invalid request: ")) from None
    recipe.check_columns(None)
    _check_conditions(recipe)
    _check_balance(recipe)
    _check_partners(recipe)
    _check_renaming(recipe)
    validate(_Storable, {"recipe": data})
    return recipe


def stored_recipe(data: Any) -> Recipe:
    """Of a batch, for reading its rows. It was checked when it came, perhaps less strictly."""
    return Recipe.model_validate(data, context=ACCEPTED_EARLIER)


def _check_conditions(recipe: Recipe) -> None:
    """Any probability above 0 would count as true."""
    probabilities: set[str] = set()
    for _, path, step in recipe.named_steps:
        field, source = ("", step.expression) if isinstance(step, Keep) else ("when", getattr(step, "when", None))
        for column in Predicate(source).bare_columns if source else ():
            if column_key(column) in probabilities:
                raise _fault(path, field, f"`{column}` is a probability, so compare it, as in `{column} >= 0.5`")
        if isinstance(step, Decide):
            shares = (name for name in step.further_columns() if name == "confidence" or name.startswith("p_"))
            probabilities |= set(map(column_key, [*map(step.column, shares), *[step.into] * step.is_yes_no]))


def _check_balance(recipe: Recipe) -> None:
    if recipe.balance and not recipe.target:
        raise _fault("recipe", "balance", "it needs a `target`")
    has_asked, column = False, recipe.balance_column
    for _, _, step in recipe.named_steps:
        has_asked |= step.has_cells
        if has_asked and column in (use.column for use in step.writes()) and not step.values_of(column):
            cause = "its values must be known at the start: it comes before the first model, or has labels or choices"
            raise _fault("recipe", "balance", cause)


def _check_partners(recipe: Recipe) -> None:
    asked: set[str] = set()
    for _, path, step in recipe.named_steps:
        if isinstance(step, Asking):
            if step.beside and step.beside not in asked:
                raise _fault(path, "beside", f"no earlier `generate` or `decide` has `into: {step.beside}`")
            asked.add(step.into)


def _check_renaming(recipe: Recipe) -> None:
    for _, path, step in recipe.named_steps:
        if isinstance(step, Asking):
            known = list(dict.fromkeys([*step.further_columns(), *step.details]))
            for name in (name for name in step.rename if name not in known):
                others = f"It has {', '.join(known)}" if known else "It has none"
                cause = f"the step has no further column `{name}`.{suggestion(name, known)} {others}"
                raise _fault(path, f"rename.{name}", cause)


def _is_sought(use: Use) -> bool:
    return use.is_optional and not use.field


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
