"""The run that a manifest describes, as far as this machine can repeat it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple, get_args

from promptmill.client.errors import BadInput, NoService
from promptmill.client.functions.loading import Functions
from promptmill.client.inputs.checking import checked_input
from promptmill.client.inputs.folder import FILENAME
from promptmill.client.inputs.openai import OpenAIInput
from promptmill.client.inputs.rows import Input
from promptmill.client.recipes import as_plain_recipe, checked_recipe
from promptmill.client.reporting import Reporter
from promptmill.client.verifying.claims import CannotCheck, Claims, KnownFile, Pin
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.engine_settings import Precision
from promptmill.core.outcomes import RequestError
from promptmill.core.providers import HOSTED
from promptmill.core.settings import Settings
from promptmill.core.validation import validate
from promptmill.models.arithmetic import ARITHMETIC_REVISION
from promptmill.models.errors import ModelError
from promptmill.models.identity import weights_identity
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.document import Document
from promptmill.pipeline.spec import parse_recipe
from promptmill.pipeline.survey import file_sha256


@dataclass(frozen=True)
class Given:
    """What the user has at hand, and allows."""

    input_name: str | None
    model: str | None = None  # where the manifest's model is here
    encoding: str | None = None
    other_files: list[Path] = field(default_factory=list)
    functions_folder: Path | None = None


class Repeat(NamedTuple):
    checked: Input
    settings: Settings
    pins: dict[str, Pin]  # of the models that run, by their names here
    obstacle: str | None  # why its recipe stops short


def check_repeatable(claims: Claims) -> None:
    """Raises CannotCheck."""
    if (revisions := claims.arithmetic_revisions) and revisions != [ARITHMETIC_REVISION]:
        raise CannotCheck(
            f"Its rows have arithmetic revision {' and '.join(map(str, revisions))}, and this version of Promptmill"
            f" has {ARITHMETIC_REVISION}, which gives other answers. They are from version {claims.promptmill_version}."
        )
    if claims.export is None:
        raise CannotCheck(
            f"Its manifest is an older one, of version {claims.promptmill_version}, or came over HTTP. It does not say"
            " how the files were written."
        )
    if claims.status != "completed":
        raise CannotCheck(f"Its run did not end: the manifest's status is {claims.status}.")


@contextmanager
def repeat_of(claims: Claims, output: Path, given: Given, settings: Settings, reporter: Reporter) -> Iterator[Repeat]:
    """Raises CannotCheck."""
    _check_input_file(claims, given)
    model = given.model or claims.model
    pins = {model if pin.model == claims.model else pin.model: pin for pin in claims.pins}
    settings = _on_its_weights(settings.replace(model=model, precision=_precision(claims)), pins.get(model))
    obstacle = None
    try:
        if "steps" in claims.settings:
            data = _renamed(claims.settings, claims.model, model)
            obstacle = _stop_at_obstacle(data, claims, output, given, settings, pins)
            checking = _as_recipe(data, claims, given, reporter, settings.cache_dir)
        elif cause := _obstacle_of(model, settings, pins):
            raise CannotCheck(f"It {cause}")
        else:
            checking = _as_dataset(claims, model, given, reporter, settings.cache_dir)
    except RequestError as error:
        raise BadInput(f"The manifest's `settings` are not valid: {error.message}") from None
    with checking as checked:
        # An OpenAI file is sent as a copy that has only the lines to run.
        copy = [file_sha256(checked.path)] if isinstance(checked, OpenAIInput) else []
        if claims.input.sha256 not in (checked.summary.sha256, *copy) or claims.is_openai != bool(copy):
            raise _other_input(given)
        models = checked.models(_default_model(checked, model))
        settings = settings if model in models or not models else settings.for_model(models[0])
        yield Repeat(checked, settings, {name: pins[name] for name in models}, obstacle)


def _default_model(checked: Input, model: str) -> str:
    return model if isinstance(checked, OpenAIInput) else checked.as_recipe().model or model


def _check_input_file(claims: Claims, given: Given) -> None:
    if given.input_name is None and claims.input.sha256:
        raise BadInput("Give `verify.input`: the file or folder that the dataset was made from.")
    if given.input_name is not None and not claims.input.sha256:
        raise BadInput("The dataset was made without an input. Leave out `verify.input`.")
    path = Path(given.input_name or "")
    is_sent_as_it_is = not claims.is_openai and claims.input.filename != FILENAME
    if is_sent_as_it_is and path.is_file() and file_sha256(path) != claims.input.sha256:
        raise _other_input(given)


def _other_input(given: Given) -> CannotCheck:
    return CannotCheck(f"{given.input_name} has changed, or is not its input: the manifest has another SHA-256.")


def _precision(claims: Claims) -> str:
    """A model that only torch can run has fp32, whatever the run's setting was."""
    precisions = (pin.precision or "" for pin in (claims, *claims.models))
    return next((one for one in precisions if one in get_args(Precision) and one != "fp32"), "fp32")


def _on_its_weights(settings: Settings, pin: Pin | None) -> Settings:
    """A hub model may have moved on since."""
    if pin and pin.commit and pin.precision != HOSTED and _weights(settings) != pin.commit:
        at_commit = settings.replace(revision=pin.commit.rpartition("+")[2])
        try:
            return at_commit if weights_identity(at_commit) == pin.commit else settings
        except ModelError:
            return settings
    return settings


def _weights(settings: Settings) -> str:
    try:
        return weights_identity(settings)
    except ModelError as error:
        raise NoService(f"{error} The manifest names it; PROMPTMILL_MODEL says where its model is here.") from None


def _obstacle_of(model: str, settings: Settings, pins: dict[str, Pin]) -> str | None:
    if (pin := pins.get(model)) is None:
        return f"needs {model}, whose weights the manifest does not name."
    if pin.precision == HOSTED:
        advice = "PROMPTMILL_PROVIDER asks it all the same."
        return None if settings.provider_of(model) else f"needs the hosted {model}, whose answers may vary. {advice}"
    if (weights := _weights(settings.for_model(model))) != pin.commit:
        advice = "See PROMPTMILL_MODEL and PROMPTMILL_ADAPTER."
        return f"needs other weights: {model} is {weights} here, and {pin.commit} in the manifest. {advice}"
    return None


def _renamed(recipe: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    data = parse_recipe(deepcopy(recipe)).as_given()
    data.pop("spot_check", None)
    bodies = [body for step in data["steps"] for kind, body in step.items() if kind not in ("set", "keep")]
    for owner in (data, *bodies, *(body["learn"] for body in bodies if "learn" in body)):
        owner |= {name: new for name in ("model", "encoder") if owner.get(name) == old}
    return data


def _stop_at_obstacle(
    data: dict[str, Any], claims: Claims, output: Path, given: Given, settings: Settings, pins: dict[str, Pin]
) -> str | None:
    """Makes the recipe end before the first step that cannot run, and gives the steps before it their files."""
    recipe, described = parse_recipe(data), iter(claims.input.other_files)
    default, folders = recipe.model or settings.model, [output.parent, Path(given.input_name or "").parent]
    for index, (name, _, step) in enumerate(recipe.named_steps):
        models = step.asks(default) + step.counts_tokens(default)
        models += [needed.model for needed in step.encoders(recipe.encoder or DEFAULT_ENCODER)]
        causes = [_obstacle_of(model, settings, pins) for model in models]
        for _, function in step.functions() if given.functions_folder is None else ():
            causes.append(f"calls {function}. If you trust that code, `verify.functions` runs it.")
        for use in step.other_files():
            if path := _find(file := next(described, KnownFile()), given.other_files, folders):
                (fields,) = data["steps"][index].values()
                reduce(getitem, use.field[:-1], fields)[use.field[-1]] = str(path.resolve())
            else:
                causes.append(f"reads {file.filename}, which is not at hand or has changed. Give it as `verify.file`.")
        if cause := next(filter(None, causes), None):
            obstacle = f"Its step `{name}` {cause}"
            if not any(named.step.has_cells for named in recipe.named_steps[:index]):
                raise CannotCheck(obstacle)
            data["spot_check"] = {"steps": index}
            return obstacle
    return None


def _find(file: KnownFile, given: list[Path], folders: list[Path]) -> Path | None:
    """By its content. The manifest's name is only looked for beside the dataset and the input."""
    for path in (*given, *(folder / Path(file.filename).name for folder in folders)):
        try:
            if path.is_file() and file_sha256(path) == file.sha256:
                return path
        except (OSError, ValueError):
            continue
    return None


def _reading(claims: Claims, given: Given) -> dict[str, Any]:
    """The file may have another name by now. A copy is sent as UTF-8, so no manifest has its encoding."""
    if claims.input.filename == FILENAME or claims.is_openai:
        return {"encoding": given.encoding} if given.encoding else {}
    return {"input_format": claims.input.format} if claims.input.format else {}


def _as_recipe(
    data: dict[str, Any], claims: Claims, given: Given, reporter: Reporter, cache_dir: Path
) -> AbstractContextManager[Input]:
    data["input"] = data.get("input", {}) | _reading(claims, given)
    document = Document(None, data, folder=given.functions_folder or Path())
    return checked_recipe(
        document, given.input_name, reporter, Functions() if given.functions_folder else None, cache_dir
    )


def _as_dataset(
    claims: Claims, model: str, given: Given, reporter: Reporter, cache_dir: Path
) -> AbstractContextManager[Input]:
    own = (
        {"seed": claims.seed, "limit": claims.input.rows, "skip_invalid": True}
        if claims.is_openai
        else {"model": model}
    )
    spec = validate(DatasetSpec, claims.settings | own | _reading(claims, given))
    if spec.needs_encoder:  # it could name any file
        raise RequestError("A dataset that needs an encoder is recorded as its recipe.")
    checking = checked_input(given.input_name or "", spec, reporter, cache_dir)
    return checking if claims.is_openai else as_plain_recipe(checking, dry_run=False)
