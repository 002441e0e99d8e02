"""What a new batch asks for."""

import re
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from promptmill.core.fields import FilledText, Seed, Strict
from promptmill.core.outcomes import RequestError
from promptmill.core.requests import Sampling
from promptmill.ledger.files import MAX_EXPIRY_S
from promptmill.pipeline.comparison import Comparison
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.spec import Recipe, parse_recipe
from promptmill.pipeline.translation import recipe_of
from promptmill.wire.batch_lines import Endpoint
from promptmill.wire.fields import Metadata, Nullable

_WINDOW = "^(?:([1-9][0-9]{0,5})([smhd])|none)$"
_UNIT_S = {"s": 1, "m": 60, "h": 3600, "d": 86400}


class ExpiresAfter(Strict):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(ge=0, le=MAX_EXPIRY_S)


class BatchRequest(Nullable):
    input_file_id: str = Field("", description="Required, except with a `recipe` that begins with `sample`.")
    endpoint: Endpoint | None = Field(None, description="Required, except with `dataset`, `recipe` or `compare`.")
    completion_window: str = Field(
        "none", pattern=_WINDOW, description="The deadline, such as 24h, 7d or 90m; or none."
    )
    metadata: Metadata | None = Field(None, description="Its `name` names the batch.")
    output_expires_after: ExpiresAfter | None = Field(
        None, description="Delete the result files after its `seconds`. With 0, none are written."
    )
    model: FilledText | None = Field(None, description="Runs every line on this model, whichever the lines name.")
    seed: Seed | None = Field(None, description="Each line without a seed gets one derived from this.")
    defaults: Sampling | None = Field(None, description="Sampling fields for the lines that do not set them.")
    dataset: DatasetSpec | None = Field(None, description="Makes the prompts from a file of rows, in any format.")
    recipe: Annotated[Recipe, BeforeValidator(parse_recipe)] | None = Field(
        None, description="Takes the rows through several steps."
    )
    compare: Comparison | None = Field(None, description="Answers a few rows in two ways.")
    dry_run: bool = Field(False, description="With `dataset`: try a few rows as a recipe would, for a forecast.")
    answers_calls: bool = Field(False, description="This client runs the recipe's functions, and posts the results.")

    @model_validator(mode="after")
    def _has_an_input(self) -> Self:
        if not (self.input_file_id or self.recipe):
            raise RequestError("`input_file_id` is required.", param="input_file_id", code="missing_required_parameter")
        return self

    @model_validator(mode="after")
    def _stands_for_a_recipe(self) -> Self:
        given = [name for name in ("compare", "dataset", "recipe") if getattr(self, name)]
        if len(given) > 1:
            raise RequestError(f"Give `{given[0]}` or `{given[1]}`, not both.", param=given[0])
        if self.dry_run and not self.dataset:
            raise RequestError("`dry_run` needs `dataset`. A recipe has its own, inside it.", param="dry_run")
        if self.compare:
            self.recipe = self.compare.recipe
        if self.dataset:
            self.dataset = self.dataset.with_seed()
            self.recipe = recipe_of(self.dataset)
        if self.dry_run and self.recipe:
            self.recipe = self.recipe.model_copy(update={"dry_run": True})
        return self


class BatchChange(Strict):
    metadata: Metadata | None = Field(description="Replaces all of the batch's metadata. Its `name` names the batch.")


def deadline(start: float, completion_window: str) -> float | None:
    match = re.match(_WINDOW, completion_window)
    return start + int(match[1]) * _UNIT_S[match[2]] if match and match[1] else None
