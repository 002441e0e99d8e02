"""`promptmill run`: a file of prompts in, a dataset out."""

from contextlib import suppress
from typing import Any

import click

from promptmill.cli.flags.client import api_key_option, json_option, server_option
from promptmill.cli.flags.dataset import spec_options
from promptmill.cli.flags.output import checked_output, output_options, report_options, with_report
from promptmill.cli.flags.recipe import input_from_flags, recipe_option
from promptmill.cli.flags.settings import ENGINE, SERVICE, settings_options
from promptmill.cli.messages import INTERRUPTED, TERMINAL, note, say
from promptmill.cli.reports.dry_run import show_recipe_trial, show_rows_trial
from promptmill.cli.reports.objects import print_text
from promptmill.cli.reports.summary import deliver
from promptmill.cli.running import interruptible, refuse_local_flags, service_for
from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.dry_run import try_recipe, try_rows
from promptmill.client.errors import BadInput, NoService
from promptmill.client.following import follow
from promptmill.client.functions.loading import Functions
from promptmill.client.inputs.lengths import warn_of_long_prompts
from promptmill.client.outputs import Output, save_partial
from promptmill.client.recipes import RecipeInput
from promptmill.client.submission import submit_input
from promptmill.core.settings import Settings
from promptmill.pipeline.document import recipe_text


@click.command()
@click.argument("input_name", metavar="[INPUT]", required=False)
@recipe_option
@output_options
@report_options
@click.option("--dry-run", is_flag=True, help="Check the file, show a few answers and forecast the duration.")
@click.option("--print-recipe", is_flag=True, help="Print the recipe that these flags stand for, and run nothing.")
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
    keep_cut_off: bool,
    report: bool,
    report_by: str | None,
    dry_run: bool,
    print_recipe: bool,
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
    if not (output or dry_run or print_recipe):
        raise BadInput("Name the dataset to write, as in -o out.jsonl; -o - is standard output.")
    if server:
        refuse_local_flags()
    if keep_cut_off and flags["target"] and not flags["recipe"]:
        raise BadInput("--keep-cut-off does not go with --target, which counts only whole answers.")
    functions = None if print_recipe else Functions()
    checking = input_from_flags(
        input_name, flags, functions, settings.cache_dir, dry_run=dry_run, keep_cut_off=keep_cut_off
    )
    sources = list(filter(None, [input_name, *map(flags.get, ("template", "template_file", "schema", "recipe"))]))
    where = (output_format, schema_columns, as_json, drop_cut_off, keep_cut_off)
    destination = checked_output(output, *where, inputs=sources) if output and not print_recipe else None
    destination = destination and with_report(destination, report, report_by)
    with interruptible(), checking as checked:
        if print_recipe:
            is_named = "model" in settings.model_fields_set or not (checked.model or server)
            given = checked.as_recipe().as_given()
            print_text(
                recipe_text({"model": settings.model} | given | {"model": settings.model} if is_named else given)
            )
            return
        if destination and isinstance(checked, RecipeInput):
            checked.check_output(destination)
        if destination and destination.report:
            checked.check_report(report_by)
        if schema_columns and not checked.summary.has_constraints and checked.summary.format != "openai":
            note("Without --schema, --schema-columns adds columns only for answers that happen to be JSON objects.")
        with service_for(checked, settings, server, api_key, is_kept=not dry_run) as (client, settings, run_id):
            if dry_run and isinstance(checked, RecipeInput):
                raise SystemExit(show_recipe_trial(try_recipe(client, checked, settings.model), as_json))
            if dry_run or destination is None:
                raise SystemExit(show_rows_trial(*try_rows(client, checked, settings), as_json))
            batch = submit_input(client, checked, settings.model, run_id)
            try:
                if batch["status"] != "completed" and not server:
                    warn_of_long_prompts(checked, settings, TERMINAL)
                follow(client, batch, warn_of_thinking=checked.leaves_thinking_open, functions=checked.functions)
            except KeyboardInterrupt:
                _say_how_to_go_on(client, batch, destination)
                raise SystemExit(INTERRUPTED) from None
            raise SystemExit(
                deliver(client, batch["id"], destination, as_json, is_repeat=batch["status"] == "completed")
            )


def _say_how_to_go_on(client: Client, batch: Object, destination: Output) -> None:
    if not client.is_private:
        say("\nInterrupted, but the service goes on. Run the same command to follow it again, or to stop it:")
        say(f"promptmill cancel {batch['id']} --server {client.url}")
        return
    say("\nInterrupted. Finished rows are kept, and the same command resumes.")
    with suppress(NoService):
        if client.get(batch_path(batch["id"]))["request_counts"]["completed"] and destination.is_file:
            say(f"The rows so far: {save_partial(client, batch['id'], destination)}")
