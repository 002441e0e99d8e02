"""What the commands that run an input share: the service that they start or join, and how they are interrupted."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

import click
from click.core import ParameterSource

from promptmill.cli.flags.client import connected
from promptmill.cli.flags.settings import ENGINE, SERVICE
from promptmill.cli.messages import INTERRUPTED, TERMINAL, say
from promptmill.cli.wording import flag
from promptmill.client.connection import Client
from promptmill.client.errors import BadInput
from promptmill.client.inputs.rows import Input
from promptmill.client.private import default_encoder, identify_run, private_service
from promptmill.client.recipes import sharing_cells
from promptmill.client.submission import choose_model, default_model
from promptmill.core.data_folder import RUNS_FOLDER
from promptmill.core.settings import Settings


@contextmanager
def service_for(
    checked: Input, settings: Settings, server: str | None, api_key: str | None, *, is_kept: bool
) -> Iterator[tuple[Client, Settings, str | None]]:
    """With the settings that name the input's model, and the id of a run on this machine."""
    model = choose_model(settings.model if "model" in settings.model_fields_set else None, checked, TERMINAL)
    if server:
        with connected(server, api_key) as client:
            yield client, settings.replace(model=model or default_model(client)), None
        return
    settings = settings.replace(model=model or settings.model)
    checked.name_encoder(lambda: settings.model if _can_only_embed(checked, settings) else default_encoder(settings))
    models = checked.models(settings.model)
    if models:
        settings = sharing_cells(settings if settings.model in models else settings.for_model(models[0]))
    run_id = identify_run(settings, checked)
    folder = f"{RUNS_FOLDER}/{run_id}" if is_kept else None
    with private_service(settings, folder, TERMINAL, needs_model=checked.needs_model) as client:
        client.serve(models)
        yield client, settings, run_id


def _can_only_embed(checked: Input, settings: Settings) -> bool:
    """Nobody can see what type a hosted model is, but one that no step asks was named to be the encoder."""
    return settings.provider_of(settings.model) is not None and not checked.as_recipe().asks(settings.model)


def refuse_local_flags() -> None:
    context = click.get_current_context()
    for name in (*ENGINE, *SERVICE):
        if name != "model" and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise BadInput(f"{flag(name)} does not apply with --server (PROMPTMILL_SERVER); the service has its own.")


@contextmanager
def interruptible(farewell: str = "Interrupted. The same command resumes.") -> Iterator[None]:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        say(f"\n{farewell}")
        raise SystemExit(INTERRUPTED) from None
