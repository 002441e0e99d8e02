"""`promptmill compare`: two prompts or two models over the same few rows."""

from typing import Any

import click

from promptmill.cli.flags.client import api_key_option, json_option, server_option
from promptmill.cli.flags.dataset import paired_spec_options, specs_from_paired_flags
from promptmill.cli.flags.output import checked_output, report_options, with_report
from promptmill.cli.flags.settings import ENGINE, SERVICE, settings_options
from promptmill.cli.messages import INCOMPLETE, TERMINAL, print_json, say
from promptmill.cli.reports.comparison import show_comparison
from promptmill.cli.running import interruptible, refuse_local_flags, service_for
from promptmill.client.connection import batch_path
from promptmill.client.errors import BadInput
from promptmill.client.following import follow
from promptmill.client.outputs import save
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
@click.option("--judge", metavar="MODEL", help="A model that says which answer is better. It sees both orders.")
@click.option("--judge-task", metavar="TEMPLATE", help="What the judge takes for the task.  [default: the prompts]")
@click.option("-o", "--output", metavar="FILE", help="Also write the rows with both answers; - is standard output.")
@report_options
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
    judge: str | None,
    judge_task: str | None,
    output: str | None,
    report: bool,
    report_by: str | None,
    as_json: bool,
    server: str | None,
    api_key: str | None,
    settings: Settings,
    **flags: Any,
) -> None:
    """Answer a few rows in two ways, side by side.

    Give --template, --model, --system or a sampling flag twice: first for side A, then for side B.
    A flag that is given once holds for both. With --gold or --judge, the answers are scored.
    """
    if server:
        refuse_local_flags()
    if "" in models:
        raise BadInput("--model is empty. Name each side's model.")
    a, b = specs_from_paired_flags(flags | {"model": models})
    settings = settings.replace(model=a.model) if a.model else settings
    sources = [input_name, *flags.get("template", ()), *flags.get("template_file", ()), *flags.get("schema", ())]
    destination = checked_output(output, None, False, as_json, inputs=sources) if output else None
    destination = with_report(destination, report, report_by)
    given = {"a": a, "b": b, "gold": gold, "rows": rows, "judge": judge, "judge_task": judge_task}
    with interruptible(), checked_comparison(given, input_name, TERMINAL, settings.cache_dir) as checked:
        if destination:
            checked.check_report(destination.report_by)
        with service_for(checked, settings, server, api_key, is_kept=True) as (client, settings, run_id):
            batch = submit_input(client, checked, settings.model, run_id)
            follow(client, batch, warn_of_thinking=checked.leaves_thinking_open)
            path = batch_path(batch["id"])
            found = client.get(f"{path}/comparison")
            written = save(client, client.get(f"{path}/manifest"), destination) if destination and found["rows"] else {}
    if as_json:
        print_json(found | ({"files": written} if written else {}))
    elif output == "-":
        say(found["verdict"])
    else:
        show_comparison(found)
    for role, name in written.items():
        say(f"{role.capitalize()}: {name}")
    has_failures = any(side["failed_rows"] for side in found["sides"])
    if found["status"] != "completed" or has_failures or (judge and found["judgement"]["rows"] < len(found["rows"])):
        raise SystemExit(INCOMPLETE)
