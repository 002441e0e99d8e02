"""A recipe with its input, checked on this machine."""

import hashlib
import json
import re
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from promptmill.client.errors import BadInput
from promptmill.client.functions.loading import Functions
from promptmill.client.inputs.checking import read_input
from promptmill.client.inputs.rows import Input
from promptmill.client.outputs import Output, check_output
from promptmill.client.paths import user_path
from promptmill.client.reporting import Reporter
from promptmill.core.data_folder import DATABASE_FILE
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import Sampling
from promptmill.core.settings import Settings
from promptmill.core.validation import printable, validate
from promptmill.files.records import InputError
from promptmill.pipeline.comparison import Comparison
from promptmill.pipeline.dataset import DatasetSpec, InputSpec
from promptmill.pipeline.document import Document, read_recipe
from promptmill.pipeline.spec import Recipe, parse_recipe
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.survey import InputReport, check_input, file_sha256

_FILE_ID = re.compile("file-[0-9a-f]{26}")


@dataclass
class RecipeInput(Input):
    recipe: Recipe = field(kw_only=True)
    other_files: dict[str, tuple[Path, str]] = field(default_factory=dict, kw_only=True)  # by name, with the SHA-256

    def as_recipe(self) -> Recipe:
        return self.recipe

    def models(self, default: str) -> list[str]:
        return self.recipe.model_copy(update={"model": default}).models(default)

    def name_encoder(self, choose: Callable[[], str]) -> None:
        if self.recipe.leaves_encoder_open:
            self.recipe = self.recipe.model_copy(update={"encoder": choose()})

    @property
    def _samplings(self) -> list[Sampling]:
        steps = (
            named.step for named in self.recipe.named_steps if isinstance(named.step, Asking) and not named.step.raw
        )
        return [Sampling.model_construct(**step.settings(self.recipe.sampling_defaults)) for step in steps]

    @property
    def embeds(self) -> bool:
        return self.recipe.embeds

    @property
    def asks_for_reasoning(self) -> bool:
        return any(sampling.asks_for_reasoning for sampling in self._samplings)

    @property
    def leaves_thinking_open(self) -> bool:
        defaults, steps = (
            self.recipe.sampling_defaults,
            (one.generate or one.reduce or one.converse for one in self.recipe.steps),
        )
        return not all(step.raw or step.as_dataset(defaults).says_whether_to_think for step in steps if step)

    def check_output(self, output: Output) -> None:
        """What the export would refuse only once the work is done."""
        check_output(output, [str(path) for path, _ in self.other_files.values()])
        if not output.is_file and any(
            step.decide and step.decide.learn and step.decide.learn.review for step in self.recipe.steps
        ):
            raise BadInput("The rows to review are written beside the output, so that must be a file.")
        if output.schema_columns and not self.recipe.leading_step:
            raise BadInput("A recipe has no schema columns; its `set` step makes columns of an answer's fields.")
        if output.chat and (fault := self.recipe.chat_fault(self.recipe.columns_written(self.summary.columns))):
            raise BadInput(f"The {fault}.")

    def batch_fields(self, model: str) -> dict[str, Any]:
        given = {"model": model} | self.recipe.as_given() | {"model": model}
        # Idempotency keys ignore the order of an object's members, and a recipe does not.
        metadata = {"recipe_sha256": hashlib.sha256(json.dumps(given).encode()).hexdigest()}
        if self.functions:
            metadata["functions_sha256"] = self.functions.digest
        return {"recipe": given, "metadata": metadata} | ({"answers_calls": True} if self.functions else {})

    def identity(self, model: str) -> list[Any]:
        others = [sha256 for _, sha256 in self.other_files.values()]
        return [self.summary.sha256, self.summary.filename, self.batch_fields(model), *others]

    def with_other_files(self, body: dict[str, Any], upload: Callable[[Path, str], str]) -> dict[str, Any]:
        if ids := {name: upload(*found) for name, found in self.other_files.items()}:
            body["recipe"]["steps"] = self.recipe.with_files(ids)["steps"]
        return body


@dataclass
class ComparisonInput(RecipeInput):
    comparison: Comparison = field(kw_only=True)

    def batch_fields(self, model: str) -> dict[str, Any]:
        given = self.comparison.as_given()
        given["a"] = {"model": model} | given["a"]
        return {"compare": given, "metadata": super().batch_fields(model)["metadata"]}


def sharing_cells(settings: Settings) -> Settings:
    """For a private service, which then uses the data folder's cache and not one of its own."""
    return settings if settings.database_url else settings.replace(cell_database=settings.data_dir / DATABASE_FILE)


def open_recipe(recipe: Path | dict[str, Any]) -> Document:
    try:
        return read_recipe(recipe) if isinstance(recipe, Path) else Document(None, recipe)
    except InputError as error:
        raise BadInput(str(error)) from None


@contextmanager
def checked_recipe(
    document: Document,
    input_name: str | None,
    reporter: Reporter,
    functions: Functions | None = None,
    cache_dir: Path | None = None,
) -> Iterator[RecipeInput]:
    """`input_name` is a file, a folder, - for standard input, or None for a recipe that begins with `sample`.

    Only with `functions` are the files that it names imported.
    """

    def check(path: Path | None, filename: str, spec: InputSpec, _: Path | None) -> tuple[RecipeInput, InputReport]:
        recipe = parsed.model_copy(update={"input": spec}) if spec.model_fields_set else parsed
        try:
            report, others = check_input(recipe, path, filename), _other_files(recipe, document.folder)
        except RequestError as error:
            raise BadInput(document.explain(error)) from None
        return RecipeInput(
            path or Path(), DatasetSpec(), report.summary, recipe.model, recipe=recipe, other_files=others
        ), report

    if functions:
        functions.load(document)
    own_functions = functions if functions and functions.by_name else None
    try:
        parsed = parse_recipe(document.data)
    except RequestError as error:
        raise BadInput(document.explain(error)) from None
    if input_name is None:
        yield replace(check(None, "", parsed.input or InputSpec(), None)[0], functions=own_functions)
    else:
        is_chunked = any(step.chunk and step.chunk.column == "text" for step in parsed.steps)
        with read_input(
            input_name, parsed.input or InputSpec(), check, reporter, cache_dir, is_chunked=is_chunked
        ) as checked:
            yield replace(checked, functions=own_functions)


def _other_files(recipe: Recipe, folder: Path) -> dict[str, tuple[Path, str]]:
    """Reads each in full. Raises RequestError."""
    found = {}
    for named, use in recipe.other_files():
        file, param = use.file, use.param(named.path).removesuffix(".file")
        try:
            if not (path := folder / user_path(file)).is_file():
                if _FILE_ID.fullmatch(file):  # an upload that the service has already
                    continue
                raise InputError(f"there is no file {printable(str(path))}")
            deque(use.read(path, path.name), 0)
            found[file] = path, file_sha256(path)
        except (InputError, OSError) as error:
            raise RequestError(f"Invalid `{param}`: {str(error).rstrip('.')}.", param=param) from None
    return found


@contextmanager
def as_plain_recipe(checking: AbstractContextManager[Input], *, dry_run: bool) -> Iterator[RecipeInput]:
    """For a dataset that `needs_encoder`."""
    with checking as checked:
        recipe = parse_recipe(checked.as_recipe().as_given() | ({"dry_run": True} if dry_run else {}))
        try:
            others = _other_files(recipe, Path())
        except RequestError as error:
            raise BadInput(re.sub(r"`recipe\.\S*\.", "`dataset.", error.message, count=1)) from None
        yield RecipeInput(checked.path, DatasetSpec(), checked.summary, recipe=recipe, other_files=others)


@contextmanager
def checked_comparison(
    given: dict[str, Any], input_name: str, reporter: Reporter, cache_dir: Path | None = None
) -> Iterator[ComparisonInput]:
    def check(path: Path, filename: str, spec: InputSpec, _: Path) -> tuple[ComparisonInput, InputReport]:
        recipe = comparison.recipe.model_copy(update={"input": spec})
        report = comparison.check_input(path, filename, spec)
        reading = spec.model_dump(exclude_unset=True)
        sent = comparison.model_copy(
            update={side: getattr(comparison, side).model_copy(update=reading) for side in "ab"}
        )
        return ComparisonInput(path, DatasetSpec(), report.summary, recipe=recipe, comparison=sent), report

    try:
        comparison = validate(Comparison, given)
        with read_input(input_name, comparison.recipe.input or InputSpec(), check, reporter, cache_dir) as checked:
            yield checked
    except RequestError as error:
        raise BadInput(error.message) from None
