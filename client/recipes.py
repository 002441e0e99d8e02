"""A recipe with its input, checked on this machine."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from promptmill.client.errors import BadInput
from promptmill.client.inputs.checking import read_input
from promptmill.client.inputs.rows import Input
from promptmill.client.outputs import Output
from promptmill.client.reporting import Reporter
from promptmill.core.outcomes import RequestError
from promptmill.core.settings import Settings
from promptmill.core.validation import validate
from promptmill.files.records import InputError
from promptmill.pipeline.comparison import Comparison
from promptmill.pipeline.dataset import DatasetSpec, InputSpec
from promptmill.pipeline.document import Document, read_recipe
from promptmill.pipeline.planning import InputReport
from promptmill.pipeline.source import check_input
from promptmill.pipeline.spec import Recipe, parse_recipe


@dataclass
class RecipeInput(Input):
    recipe: Recipe = field(kw_only=True)

    def models(self, default: str) -> list[str]:
        return self.recipe.model_copy(update={"model": default}).models(default)

    @property
    def needs_model(self) -> bool:
        return bool(self.recipe.models(""))

    @property
    def _step_specs(self) -> list[DatasetSpec]:
        defaults = self.recipe.sampling_defaults
        return [step.generate.as_dataset(defaults) for step in self.recipe.steps if step.generate]

    @property
    def asks_for_reasoning(self) -> bool:
        return any(spec.asks_for_reasoning for spec in self._step_specs)

    @property
    def leaves_thinking_open(self) -> bool:
        return not all(spec.says_whether_to_think for spec in self._step_specs)

    def check_output(self, output: Output | None) -> None:
        """What the export would refuse only once the work is done."""
        if output and output.schema_columns:
            raise BadInput("A recipe has no schema columns; its `set` step makes columns of an answer's fields.")
        if output and output.drop_cut_off:
            raise BadInput("`export.drop_cut_off` does not apply to a recipe, whose steps check their own answers.")
        if output and output.chat and "messages" not in self.recipe.columns_written(self.summary.columns):
            raise BadInput("The recipe has no `output.messages` to make conversations of.")

    def batch_fields(self, model: str) -> dict[str, Any]:
        given = {"model": model} | self.recipe.as_given() | {"model": model}
        # Idempotency keys ignore the order of an object's members, and a recipe does not.
        return {"recipe": given, "metadata": {"recipe_sha256": hashlib.sha256(json.dumps(given).encode()).hexdigest()}}

    def identity(self, model: str) -> list[Any]:
        return [self.summary.sha256, self.summary.filename, self.batch_fields(model)]


@dataclass
class ComparisonInput(RecipeInput):
    comparison: Comparison = field(kw_only=True)

    def batch_fields(self, model: str) -> dict[str, Any]:
        given = self.comparison.as_given()
        given["a"] = {"model": model} | given["a"]
        return {"compare": given, "metadata": super().batch_fields(model)["metadata"]}


def sharing_cells(settings: Settings) -> Settings:
    """For a private service, whose recipes then use the data folder's cache and not one of their own."""
    return settings if settings.database_url else settings.replace(cell_database=settings.data_dir / "promptmill.db")


def open_recipe(recipe: Path | dict[str, Any]) -> Document:
    try:
        return read_recipe(recipe) if isinstance(recipe, Path) else Document(None, recipe)
    except InputError as error:
        raise BadInput(str(error)) from None


@contextmanager
def checked_recipe(document: Document, input_name: str | None, reporter: Reporter) -> Iterator[RecipeInput]:
    """`input_name` is a file, a folder, - for standard input, or None for a recipe that begins with `sample`."""

    def check(path: Path | None, filename: str, spec: InputSpec, _: Path | None) -> tuple[RecipeInput, InputReport]:
        recipe = parsed.model_copy(update={"input": spec}) if spec.model_fields_set else parsed
        try:
            report = check_input(recipe, path, filename)
        except RequestError as error:
            raise BadInput(document.explain(error)) from None
        return RecipeInput(path or Path(), DatasetSpec(), report.summary, recipe.model, recipe=recipe), report

    try:
        parsed = parse_recipe(document.data)
    except RequestError as error:
        raise BadInput(document.explain(error)) from None
    if input_name is None:
        yield check(None, "", parsed.input or InputSpec(), None)[0]
    else:
        is_chunked = any(step.chunk and step.chunk.column == "text" for step in parsed.steps)
        with read_input(input_name, parsed.input or InputSpec(), check, reporter, is_chunked=is_chunked) as checked:
            yield checked


@contextmanager
def checked_comparison(given: dict[str, Any], input_name: str, reporter: Reporter) -> Iterator[ComparisonInput]:
    def check(path: Path, filename: str, spec: InputSpec, _: Path) -> tuple[ComparisonInput, InputReport]:
        recipe = comparison.recipe.model_copy(update={"input": spec})
        report = check_input(recipe, path, filename, comparison)
        reading = spec.model_dump(exclude_unset=True)
        sent = comparison.model_copy(
            update={side: getattr(comparison, side).model_copy(update=reading) for side in "ab"}
        )
        return ComparisonInput(path, DatasetSpec(), report.summary, recipe=recipe, comparison=sent), report

    try:
        comparison = validate(Comparison, given)
        with read_input(input_name, comparison.recipe.input or InputSpec(), check, reporter) as checked:
            yield checked
    except RequestError as error:
        raise BadInput(error.message) from None
