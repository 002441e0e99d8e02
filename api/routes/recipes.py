"""Routes for writing a recipe, and for reading the batch that runs one."""

import re
from contextlib import nullcontext
from typing import Literal

from flask import Blueprint
from pydantic import Field
from typing_extensions import TypedDict

from promptmill.api.errors import ApiError
from promptmill.api.past_runs import own_input
from promptmill.api.routes.batches import read_batch
from promptmill.api.routes.files import visible_file
from promptmill.api.routing import Query, route
from promptmill.api.service import service
from promptmill.batches.kinds.recipe.admission import served_models
from promptmill.batches.kinds.recipe.reading import ComparisonReport, StepRows, comparison_report, step_rows
from promptmill.core.fields import Strict, Text
from promptmill.core.outcomes import RequestError
from promptmill.core.records import Batch, Json
from promptmill.files.records import InputError
from promptmill.ledger import files
from promptmill.pipeline.dataset import InputSpec
from promptmill.pipeline.document import ReadyRecipe, ready_recipes, recipe_from_text, recipe_text
from promptmill.pipeline.preview import CHECKED_ROWS
from promptmill.pipeline.spec import Recipe, parse_recipe
from promptmill.pipeline.survey import InputReport, check_input

routes = Blueprint("recipes", __name__)

_MAX_TEXT_CHARS = 2**17  # less than a file may have, since reading YAML is slow and holds up other requests
_NAME = "The recipe"


class ReadyRecipes(TypedDict):
    object: Literal["list"]
    data: list[ReadyRecipe]


class RecipeText(TypedDict):
    text: str


class CheckRequest(Strict):
    text: Text = Field(max_length=_MAX_TEXT_CHARS, description="A recipe in YAML.")
    input_file_id: str = Field("", description="Also check the recipe against this file's first rows.")
    files: dict[Text, Text] = Field({}, description="The id of an upload for each other file that the text names.")


class NamedFile(TypedDict):
    name: str  # as the text has it
    filename: str | None  # of its upload; None if there is none


class RecipeFault(TypedDict):
    message: str
    line: int | None  # of the recipe; None if the input is at fault


class RecipeCheck(TypedDict):
    recipe: Json | None  # as a new batch takes it
    error: RecipeFault | None
    needs_input: bool | None  # None if the recipe cannot be read
    columns: list[str]  # of the input
    notices: list[str]
    files: list[NamedFile]  # those that its steps read


class StepQuery(Query):
    step: str | None = Field(None, description="A step's name. Without it, the dataset's rows or all rejected ones.")
    rejected: bool = Field(False, description="The rows that it rejected, in place of those that it kept.")
    after: int | None = Field(None, ge=0, lt=2**62, description="The last `cursor` of the page before.")
    limit: int = Field(20, ge=1, le=200, description="Most rows on a page.")


@route(routes, "GET", "/v1/recipes", reply=ReadyRecipes)
def list_recipes() -> ReadyRecipes:
    """List the ready recipes."""
    return {"object": "list", "data": ready_recipes()}


@route(routes, "POST", "/v1/recipes/check", body=CheckRequest, reply=RecipeCheck)
def check_recipe(body: CheckRequest) -> RecipeCheck:
    """Turn a recipe's YAML into JSON, or say at which line it is wrong."""
    file_id = own_input(body.input_file_id)
    found = RecipeCheck(recipe=None, error=None, needs_input=None, columns=[], notices=[], files=[])
    try:
        document = recipe_from_text(body.text, _NAME)
    except InputError as error:
        return found | {"error": _at_its_line(str(error))}
    try:
        recipe = parse_recipe(document.data)
        found["needs_input"] = recipe.needs_input
        recipe.refuse_functions()
        if names := dict.fromkeys(use.file for _, use in recipe.other_files()):
            found["files"] = [{"name": name, "filename": _filename(body.files.get(name, name))} for name in names]
            recipe = parse_recipe(recipe.with_files(body.files))
        served_models(recipe, service())
        report = _first_rows(recipe, file_id) if file_id or not recipe.needs_input else None
    except RequestError as error:
        return found | {"error": _at_its_line(document.explain(error))}
    if report and report.errors:
        return found | {"error": {"message": f"The input: {report.errors[0]}", "line": None}}
    if report:
        found["columns"], found["notices"] = report.summary.columns, report.summary.notices
    found["recipe"] = recipe.as_given()
    return found


@route(routes, "GET", "/v1/batches/<batch_id>/recipe", reply=RecipeText)
def get_recipe(batch_id: str) -> RecipeText:
    """Get a batch's recipe as YAML."""
    return {"text": recipe_text(_recipe_batch(batch_id).recipe or {})}


@route(routes, "GET", "/v1/batches/<batch_id>/recipe/rows", query=StepQuery, reply=StepRows)
def list_step_rows(batch_id: str, query: StepQuery) -> StepRows:
    """List the rows that a step kept or rejected, of those that have ended."""
    return step_rows(service().database, _recipe_batch(batch_id), query.step, query.rejected, query.after, query.limit)


@route(routes, "GET", "/v1/batches/<batch_id>/comparison", reply=ComparisonReport)
def get_comparison(batch_id: str) -> ComparisonReport:
    """Get a comparison's answers side by side, with their accuracy."""
    if "compare" not in ((batch := _recipe_batch(batch_id)).recipe_state or {}):
        raise ApiError(404, "The batch was not made with `compare`.", code="comparison_not_found")
    return comparison_report(service().database, batch)


def _recipe_batch(batch_id: str) -> Batch:
    if (batch := read_batch(batch_id)).recipe is None:
        raise ApiError(404, "The batch runs no recipe.", code="recipe_not_found")
    return batch


def _filename(file_id: str) -> str | None:
    with service().database.read() as connection:
        return file.filename if (file := files.find(connection, file_id)) else None


def _first_rows(recipe: Recipe, file_id: str) -> InputReport:
    database, spec = service().database, recipe.input or InputSpec()
    with database.read() as connection:
        file = visible_file(connection, file_id, "input_file_id") if file_id else None
    few = spec.model_copy(update={"limit": min(spec.limit or CHECKED_ROWS, CHECKED_ROWS)})
    with files.spooled(database, file_id) if file else nullcontext() as path:
        return check_input(recipe.model_copy(update={"input": few}), path, file.filename if file else "")


def _at_its_line(explained: str) -> RecipeFault:
    place = re.match(rf"{_NAME}, line (\d+)", explained)
    return {"message": explained.replace(f"{_NAME}, line", "Line", 1), "line": int(place[1]) if place else None}
