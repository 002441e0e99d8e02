"""`promptmill run`: a file of prompts in, a dataset out."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import click
from click.core import ParameterSource

from promptmill.cli.flags.client import api_key_option, connected, json_option, server_option
from promptmill.cli.flags.dataset import spec_options
from promptmill.cli.flags.output import checked_output, output_options
from promptmill.cli.flags.recipe import input_from_flags, recipe_option
from promptmill.cli.flags.settings import ENGINE, SERVICE, settings_options
from promptmill.cli.messages import INTERRUPTED, TERMINAL, note, say
from promptmill.cli.reports.dry_run import show_rehearsal
from promptmill.cli.reports.funnel import show_dry_run
from promptmill.cli.reports.summary import deliver
from promptmill.cli.wording import flag
from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.errors import BadInput, NoService
from promptmill.client.following import follow
from promptmill.client.inputs.lengths import warn_of_long_prompts
from promptmill.client.outputs import Output, save_partial
from promptmill.client.private import identify_run, private_service
from promptmill.client.recipes import RecipeInput, sharing_cells
from promptmill.client.submission import choose_model, default_model, submit_input
from promptmill.jobs.core.settings import Settings


@click.command()
@click.argument("input_name", metavar="[INPUT]", required=False)
@recipe_option
@output_options
@click.option("--dry-run", is_flag=True, help="Check the file, show a few answers and forecast the duration.")
@json_option
@spec_options
@server_option(help="Use this running service, instead of starting one.")
@api_key_option
@settings_options(*ENGINE, *SERVICE, refusal=BadInput)
def run(
    input_name: str | None,
    output: str | None,
    output_format: str | None,
    schema_columns: bool,
    drop_cut_off: bool,
    dry_run: bool,
    as_json: bool,
    server: str | None,
    api_key: str | None,
    settings: Settings,
    **flags: Any,
) -> None:
    """Turn a file of prompts into a dataset.

    INPUT is JSONL, JSON, CSV, TSV, xlsx, Parquet, plain text, an OpenAI batch file or a folder of documents;
    - is standard input.
    If the run is interrupted, the same command resumes it.
    """
    if not output and not dry_run:
        raise BadInput("Name the dataset to write, as in -o out.jsonl; -o - is standard output.")
    if server:
        _refuse_local_flags()
    checking = input_from_flags(input_name, flags, dry_run)
    sources = list(filter(None, [input_name, *map(flags.get, ("template", "template_file", "schema", "recipe"))]))
    where = (output_format, schema_columns, as_json)
    destination = checked_output(output, *where, inputs=sources, drop_cut_off=drop_cut_off) if output else None
    with _interruptible(), checking as checked:
        if isinstance(checked, RecipeInput):
            checked.check_output(destination)
        if schema_columns and not checked.summary.has_constraints and checked.summary.format != "openai":
            note("Without --schema, --schema-columns adds columns only for answers that happen to be JSON objects.")
        model = choose_model(settings.model if "model" in settings.model_fields_set else None, checked, TERMINAL)
        settings = settings.replace(model=model or settings.model)
        models = checked.models(settings.model) if isinstance(checked, RecipeInput) else []
        if models and not server:  # it needs no folder, as all that is worth keeping goes into the cache
            settings = sharing_cells(settings.replace(model=settings.model if settings.model in models else models[0]))
        run_id = None if server else identify_run(settings, checked)
        folder = None if dry_run or models else f"runs/{run_id}"
        with connected(server, api_key) if server else private_service(settings, folder, TERMINAL) as client:
            if server:
                settings = settings.replace(model=model or default_model(client))
            client.serve(models)
            if dry_run and models:
                batch = follow(client, submit_input(client, checked, settings.model))
                raise SystemExit(show_dry_run(client, batch["id"], as_json))
            if dry_run or destination is None:
                from promptmill.client.dry_run.rehearsal import rehearse  # it imports NumPy

                raise SystemExit(show_rehearsal(*rehearse(client, checked, settings), as_json))
            batch = submit_input(client, checked, settings.model, run_id)
            try:
                if batch["status"] != "completed" and not server:
                    warn_of_long_prompts(checked, settings, TERMINAL)
                follow(client, batch, warn_of_thinking=checked.leaves_thinking_open)
            except KeyboardInterrupt:
                _say_how_to_go_on(client, batch, destination)
                raise SystemExit(INTERRUPTED) from None
            raise SystemExit(deliver(client, batch["id"], destination, as_json))


def _refuse_local_flags() -> None:
    context = click.get_current_context()
    for name in (*ENGINE, *SERVICE):
        if name != "model" and context.get_parameter_source(name) is ParameterSource.COMMANDLINE:
            raise BadInput(f"{flag(name)} does not apply with --server (PROMPTMILL_SERVER); the service has its own.")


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


def _say_how_to_go_on(client: Client, batch: Object, destination: Output) -> None:
    if not client.is_private:
        say("\nInterrupted, but the service goes on. Run the same command to follow it again, or to stop it:")
        say(f"promptmill cancel {batch['id']} --server {client.url}")
        return
    say("\nInterrupted. Finished rows are kept, and the same command resumes.")
    with suppress(NoService):
        if client.get(batch_path(batch["id"]))["request_counts"]["completed"] and destination.is_file:
            say(f"The rows so far: {save_partial(client, batch['id'], destination)}")
