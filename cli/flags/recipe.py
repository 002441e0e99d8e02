"""`--recipe`, and what the other flags mean beside it."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from promptmill.cli.flags.dataset import spec_from_flags
from promptmill.cli.messages import TERMINAL
from promptmill.cli.wording import flag
from promptmill.client.errors import BadInput
from promptmill.client.functions.loading import Functions
from promptmill.client.inputs.checking import checked_input
from promptmill.client.inputs.rows import Input
from promptmill.client.paths import user_path
from promptmill.client.recipes import as_plain_recipe, checked_recipe, open_recipe
from promptmill.core.requests import Sampling
from promptmill.pipeline.dataset import InputSpec

_RECIPE_FIELDS = ("seed", "target", "balance", "max_attempts", "encoder")
_SECTIONS = dict.fromkeys(Sampling.model_fields.keys() - {"seed"}, "defaults") | dict.fromkeys(
    InputSpec.model_fields, "input"
)

recipe_option = click.option("--recipe", metavar="FILE", help="Take the rows through the steps of this YAML file.")


def input_from_flags(
    input_name: str | None,
    flags: dict[str, Any],
    functions: Functions | None = None,
    cache_dir: Path | None = None,
    **switches: bool,
) -> AbstractContextManager[Input]:
    """A flag replaces the recipe's own value; a sampling flag, its default. `switches` are only a recipe's."""
    given = {name: value for name, value in flags.items() if name != "recipe" and value is not None and value != ()}
    if flags["recipe"] is None:
        if input_name is None:
            raise BadInput("Name the INPUT: a file of prompts, or - for standard input.")
        context = click.get_current_context()
        if "embed" in given and context.get_parameter_source("model") is ParameterSource.COMMANDLINE:
            given.setdefault("encoder", context.params["model"])  # no other model is loaded
        checking = checked_input(input_name, spec := spec_from_flags(given), TERMINAL, cache_dir)
        return as_plain_recipe(checking, dry_run=switches.get("dry_run", False)) if spec.needs_encoder else checking
    if unused := sorted(given.keys() - {*_RECIPE_FIELDS, *_SECTIONS}):
        raise BadInput(f"{flag(unused[0])} does not go with --recipe; it belongs in a step.")
    document = open_recipe(user_path(flags["recipe"]))
    own = {name: given.pop(name) for name in _RECIPE_FIELDS if name in given} | {
        n: True for n, on in switches.items() if on
    }
    for name, value in own.items():
        document.override([name], value)
    for name, value in spec_from_flags(given).model_dump(mode="json", exclude_unset=True).items():
        document.override([_SECTIONS[name], name], value)
    return checked_recipe(document, input_name, TERMINAL, functions, cache_dir)
