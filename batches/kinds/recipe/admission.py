"""Whether this service can run a recipe, and the columns of its new batch."""

from collections.abc import Iterator
from contextlib import contextmanager

from promptmill.batches.kinds.recipe.other_files import described_files
from promptmill.batches.kinds.recipe.pins import unpinned
from promptmill.batches.request import BatchRequest
from promptmill.core.hosted_fields import refuse_unhosted_fields
from promptmill.core.limits import check_limits, over_limit
from promptmill.core.model_types import suits
from promptmill.core.outcomes import RequestError
from promptmill.core.records import Json, Tally
from promptmill.core.requests import Sampling
from promptmill.core.validation import printable
from promptmill.ledger import leases
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.spec import Recipe
from promptmill.pipeline.steps.asking import Asking
from promptmill.pipeline.steps.distinct import Distinct
from promptmill.pipeline.survey import check_input
from promptmill.queueing.backend import Backend
from promptmill.wire.batch_lines import CHAT

_OF_A_PROMPT = {"raw", "continue_final_message"}


def admitted_columns(request: BatchRequest, backend: Backend) -> Json:
    """Raises RequestError."""
    assert request.recipe is not None
    recipe, dataset = request.recipe, request.dataset
    if name := min(request.model_fields_set & {"model", "seed", "defaults"}, default=None):
        if dataset:
            raise RequestError(
                f"With `dataset`, the model and sampling fields go inside it, not in `{name}`.", param=name
            )
        holder = "compare" if request.compare else "recipe"
        raise RequestError(f"`{name}` does not go with `{holder}`, which holds its own settings.", param=name)
    if dataset and dataset.asks_a_model:
        _check_dataset(dataset, backend)
    if not request.answers_calls:
        recipe.refuse_functions()
    if not request.input_file_id:
        check_input(recipe, None, "")
    recipe = with_encoder(recipe, backend)
    default, models = recipe.model or backend.settings.model, served_models(recipe, backend)
    state: Json = {"models": list(map(unpinned, models))}
    state |= {"compare": request.compare.as_given()} if request.compare else {}
    state |= {"other_files": described} if (described := described_files(recipe, backend.database)) else {}
    given = dataset and dataset.model_dump(mode="json", exclude_unset=True)
    if given and dataset and (dataset.needs_encoder or request.dry_run):
        state["dataset"], given = given | {"encoder": recipe.encoder}, None
    return {
        "endpoint": request.endpoint or CHAT,
        "model": default if default in models or not models else models[0],
        "seed": recipe.seed,
        "dataset": given,
        "recipe": {"model": default} | recipe.as_given(),
        "recipe_state": state,
        "tally": Tally(),
    }


def served_models(recipe: Recipe, backend: Backend) -> list[str]:
    """Those that it needs. Raises RequestError, with the place in the recipe, if this service cannot run it."""
    settings, default = backend.settings, recipe.model or backend.settings.model
    recipe = with_encoder(recipe, backend)
    if (most_rows := max(recipe.max_attempts or 0, recipe.target or 0, recipe.rows_made())) > settings.max_rows:
        message = over_limit(f"The recipe asks for {most_rows:,} rows", settings.max_rows, "max_rows")
        raise RequestError(message, param="recipe", code="limit_exceeded")
    for _, path, step in recipe.running_steps:
        own_model = getattr(step, "model", None)
        try:
            if isinstance(step, Asking):
                check_limits(sampling := Sampling.model_construct(**step.settings(recipe.sampling_defaults)), settings)
                if backend.is_hosted(model := own_model or default):
                    refuse_unhosted_fields(model, dict(sampling) | step.model_dump(include=_OF_A_PROMPT))
                backend.check_thinking(own_model or default, sampling, "thinking")
        except RequestError as error:
            raise RequestError(error.message, param=f"{path}.{error.param}", code=error.code) from None
    check_model_types(recipe, backend)
    described_files(recipe, backend.database)
    with _blamed_on("recipe.model"):
        return [backend.known_model(name) for name in recipe.models(default)]


def check_model_types(recipe: Recipe, backend: Backend) -> None:
    """Raises RequestError if a step's model is not served, or is known to be of the wrong type."""
    for _, path, step in recipe.running_steps:
        if isinstance(step, Asking) and step.asks(""):
            with _blamed_on(f"{path}.model" if step.model else "recipe.model"):
                backend.model_for(step.model or recipe.model or backend.settings.model, "text")
        for model, use, field in step.encoders(recipe.encoder or ""):
            with _blamed_on(f"{path}.{field}" if field else "recipe.encoder"):
                backend.model_for(model, use)
        if isinstance(step, Distinct):
            with _blamed_on(f"{path}.meaning"):
                step.check_encoder(recipe.encoder or "")


def with_encoder(recipe: Recipe, backend: Backend) -> Recipe:
    """One that needs an encoder and names none gets its `model`, if that is one, or else the service's."""
    if not recipe.leaves_encoder_open:
        return recipe
    with backend.database.read() as connection:
        embedders = [own.name for own in leases.served_models(connection) if suits(own.encoder, "vectors")]
    model = recipe.model or backend.settings.model
    if backend.is_hosted(model) and not recipe.asks(model) and (model != backend.settings.model or not embedders):
        return recipe.model_copy(update={"encoder": model})
    if recipe.model not in embedders and len(embedders) > 1 and backend.settings.model not in embedders:
        message = f"`encoder` is required, as several could serve this: {printable(', '.join(embedders))}."
        raise RequestError(message, param="recipe.encoder", code="missing_required_parameter")
    with _blamed_on("recipe.encoder"):
        encoder = recipe.model if recipe.model in embedders else backend.model_for(None, "vectors")
    return recipe.model_copy(update={"encoder": encoder})


@contextmanager
def _blamed_on(param: str) -> Iterator[None]:
    try:
        yield
    except RequestError as error:
        raise RequestError(error.message, param=param, code=error.code) from None


def _check_dataset(spec: DatasetSpec, backend: Backend) -> None:
    """In the words of its own fields."""
    settings = backend.settings
    check_limits(spec, settings)
    if backend.is_hosted(model := spec.model or settings.model):
        refuse_unhosted_fields(model, dict(spec), "dataset.")
    if spec.attempts_allowed > settings.max_rows:
        message = over_limit(f"`max_attempts` allows {spec.attempts_allowed:,} rows", settings.max_rows, "max_rows")
        raise RequestError(message, param="dataset.max_attempts", code="limit_exceeded")
    if spec.raw and spec.thinking and spec.asks_for_reasoning:
        message = "`dataset.thinking` needs the chat template, which `dataset.raw` turns off."
        raise RequestError(message, param="dataset.thinking", code="unsupported_parameter")
    backend.check_thinking(backend.model_for(spec.model or settings.model, "text"), spec, "dataset.thinking")
