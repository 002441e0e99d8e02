"""`promptmill run`: a file of prompts in, a dataset out."""

import signal
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from promptmill.cli.client_options import api_key_option, json_option, server_option
from promptmill.cli.dataset_options import spec_from_flags, spec_options
from promptmill.cli.inputs import Input, checked_input
from promptmill.cli.messages import INTERRUPTED, BadInput, NoService, note, say
from promptmill.cli.options import ENGINE, SERVICE, flag, settings_options
from promptmill.cli.outputs import Output, checked_output, output_options, save_partial
from promptmill.cli.progress import follow
from promptmill.cli.prompt_lengths import warn_of_long_prompts
from promptmill.cli.submission import choose_model, default_model, digest, submit_input
from promptmill.cli.summary import deliver
from promptmill.client.connection import Client, Object, batch_path
from promptmill.jobs.core.errors import SetupError
from promptmill.jobs.core.settings import Settings
from promptmill.models.errors import ModelError

_SETTINGS_THAT_CHANGE_ANSWERS = {"precision", "tokenizer", "model_class"}


@click.command()
@click.argument("input_name", metavar="INPUT")
@output_options
@click.option("--dry-run", is_flag=True, help="Check the file, show a few answers and forecast the duration.")
@json_option
@spec_options
@server_option(help="Use this running service, instead of starting one.")
@api_key_option
@settings_options(*ENGINE, *SERVICE, refusal=BadInput)
def run(
    input_name: str,
    output: str | None,
    output_format: str | None,
    schema_columns: bool,
    dry_run: bool,
    as_json: bool,
    server: str | None,
    api_key: str | None,
    settings: Settings,
    **flags: Any,
) -> None:
    """Turn a file of prompts into a dataset.

    INPUT is JSONL, JSON, CSV, TSV, xlsx, Parquet, plain text or an OpenAI batch file; - is standard input.
    If the run is interrupted, the same command resumes it.
    """
    if not output and not dry_run:
        raise BadInput("Name the dataset to write, as in -o out.jsonl; -o - is standard output.")
    if server:
        _refuse_local_flags()
    spec = spec_from_flags(flags)
    sources = [input_name, *filter(None, map(flags.get, ("template", "template_file", "schema")))]
    destination = checked_output(output, output_format, schema_columns, as_json, inputs=sources) if output else None
    with _interruptible(), checked_input(input_name, spec) as checked:
        if schema_columns and not checked.summary.has_constraints and checked.summary.format != "openai":
            note("Without --schema, --schema-columns adds columns only for answers that happen to be JSON objects.")
        model = choose_model(settings.model if "model" in settings.model_fields_set else None, checked)
        settings = settings.replace(model=model or settings.model)
        run_id = None if server else _run_id(settings, checked)
        with closing(Client(server, api_key)) if server else _private_service(settings, run_id, dry_run) as client:
            if server:
                settings = settings.replace(model=model or default_model(client))
            if dry_run or destination is None:
                from promptmill.cli.dry_run import rehearse

                raise SystemExit(rehearse(client, checked, settings, as_json))
            batch = submit_input(client, checked, settings.model, run_id)
            try:
                if batch["status"] != "completed" and not server:
                    warn_of_long_prompts(checked, settings)
                follow(client, batch)
            except KeyboardInterrupt:
                _say_how_to_go_on(client, batch, destination)
                raise SystemExit(INTERRUPTED) from None
            raise SystemExit(deliver(client, batch["id"], destination, as_json))


def _refuse_local_flags() -> None:
    context = click.get_current_context()
    for name in (*ENGINE, *SERVICE):
        if name != "model" and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise BadInput(
                f"{flag(name)} does not apply with --server (or PROMPTMILL_SERVER); the service has its own."
            )


@contextmanager
def _interruptible() -> Iterator[None]:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, signal.default_int_handler)
    try:
        yield
    except KeyboardInterrupt:
        say("\nInterrupted. The same command resumes.")
        raise SystemExit(INTERRUPTED) from None


@contextmanager
def _private_service(settings: Settings, run_id: str | None, is_throwaway: bool) -> Iterator[Client]:
    """Each run has a folder of its own, so that it never waits for another run's rows, or for `serve`."""
    from promptmill.launcher.local_service import LocalService

    folder = settings.data_dir / f"runs/{run_id}"
    try:
        with (
            tempfile.TemporaryDirectory(prefix="promptmill-") if is_throwaway else nullcontext(folder) as data_dir,
            LocalService(settings.replace(data_dir=Path(data_dir))) as service,
            closing(Client(service.url, service.api_key, private=service)) as client,
        ):
            for notice in service.notices:
                note(notice)
            yield client
    except (SetupError, ModelError) as error:
        raise NoService(str(error)) from None


def _run_id(settings: Settings, checked: Input) -> str:
    from promptmill.models.source import resolve_model

    try:
        commit = resolve_model(settings.model, settings.revision, settings.cache_dir).commit
    except ModelError as error:
        advice = " The input file names that model; --model overrides it." if settings.model == checked.model else ""
        raise NoService(f"{error}{advice}") from None
    engine = settings.model_dump(include=_SETTINGS_THAT_CHANGE_ANSWERS)
    return digest(checked.identity(settings.model), commit, engine)[:16]


def _say_how_to_go_on(client: Client, batch: Object, destination: Output) -> None:
    if not client.is_private:
        say("\nInterrupted, but the service goes on. Run the same command to follow it again, or to stop it:")
        say(f"promptmill cancel {batch['id']} --server {client.url}")
        return
    say("\nInterrupted. Finished rows are kept, and the same command resumes.")
    with suppress(NoService):
        if client.get(batch_path(batch["id"]))["request_counts"]["completed"] and destination.is_file:
            say(f"The rows so far: {save_partial(client, batch['id'], destination)}")
