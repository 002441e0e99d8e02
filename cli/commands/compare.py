"""`promptmill compare`: two prompts or two models over the same few rows."""

from typing import Any

import click

from promptmill.cli.flags.client import api_key_option, json_option, server_option
from promptmill.cli.flags.dataset import paired_spec_options, specs_from_paired_flags
from promptmill.cli.flags.settings import ENGINE, SERVICE, settings_options
from promptmill.cli.messages import INCOMPLETE, TERMINAL, print_json
from promptmill.cli.reports.comparison import show_comparison
from promptmill.cli.running import interruptible, refuse_local_flags, service_for
from promptmill.client.connection import batch_path
from promptmill.client.errors import BadInput
from promptmill.client.following import follow
from promptmill.client.recipes import checked_comparison
from promptmill.client.submission import submit_input
from promptmill.core.settings import Settings
from promptmill.pipeline.comparison import DEFAULT_ROWS, MAX_ROWS, OWN_FIELDS, SHARED_FIELDS


@click.command()
@click.argument("input_name", metavar="INPUT")
@click.option("--model", "models", multiple=True, help="A model; twice to compare two.")
@click.option(
    "--rows",
    type=click.IntRange(1, MAX_ROWS),
    metavar="N",
    help=f"How many rows to draw from the file.  [default: --limit, or else {DEFAULT_ROWS}]",
)
@click.option("--gold", metavar="COLUMN", help="The column of known answers, to score both sides with.")
@json_option
@paired_spec_options(own=OWN_FIELDS, shared=SHARED_FIELDS)
@server_option(help="Use this running service, instead of starting one.")
@api_key_option
@settings_options(*(name for name in (*ENGINE, *SERVICE) if name != "model"), refusal=BadInput)
def compare(
    input_name: str,
    models: tuple[str, ...],
    rows: int | None,
    gold: str | None,
    as_json: bool,
    server: str | None,
    api_key: str | None,
    settings: Settings,
    **flags: Any,
) -> None:
    """Answer a few rows in two ways, side by side.

    Give --template, --model, --system or a sampling flag twice: first for side A, then for side B.
    A flag that is given once holds for both. With --gold, the answers are scored.
    """
    if server:
        refuse_local_flags()
    if "" in models:
        raise BadInput("--model is empty. Name each side's model.")
    a, b = specs_from_paired_flags(flags | {"model": models})
    settings = settings.replace(model=a.model) if a.model else settings
    with (
        interruptible(),
        checked_comparison({"a": a, "b": b, "gold": gold, "rows": rows}, input_name, TERMINAL) as checked,
        service_for(checked, settings, server, api_key, is_kept=True) as (client, settings, run_id),
    ):
        batch = submit_input(client, checked, settings.model, run_id)
        follow(client, batch, warn_of_thinking=checked.leaves_thinking_open)
        report = client.get(f"{batch_path(batch['id'])}/comparison")
    print_json(report) if as_json else show_comparison(report)
    if report["status"] != "completed" or any(side["failed_rows"] for side in report["sides"]):
        raise SystemExit(INCOMPLETE)
