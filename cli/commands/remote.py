"""The commands that talk to a running service. An ID is a job's or a batch's."""

import json
import secrets
from contextlib import suppress
from typing import Any

import click

from promptmill.cli.flags.client import with_client
from promptmill.cli.flags.dataset import spec_from_flags, spec_options
from promptmill.cli.flags.output import checked_output, output_options, report_options, with_report
from promptmill.cli.flags.recipe import input_from_flags, recipe_option
from promptmill.cli.messages import TERMINAL, print_json, say
from promptmill.cli.reports import objects
from promptmill.cli.reports.summary import deliver
from promptmill.cli.wording import flag
from promptmill.client.connection import Client, Object, batch_path, is_batch, job_path, path_of
from promptmill.client.errors import BadInput
from promptmill.client.following import follow, refuse_if_failed, until_ended
from promptmill.client.submission import choose_model, default_model, submit_input
from promptmill.core.records import ENDED_STATES, ENDED_STATUSES
from promptmill.core.requests import Sampling
from promptmill.pipeline.dataset import DEFAULT_MAX_TOKENS, DatasetSpec

_ROWS_POLL_S = 0.3
_CANCEL_WAIT_S = 5
_LISTED = 10

id_argument = click.argument("object_id", metavar="ID")
wait_option = click.option("--wait", is_flag=True, help="Wait until it has ended.")


@click.command()
@click.argument("object_id", metavar="[ID]", required=False)
@wait_option
@with_client
def status(client: Client, object_id: str | None, wait: bool, as_json: bool) -> int:
    """Show a job or a batch; without an ID, the workers and the latest batches."""
    if object_id is not None:
        found = client.get(path_of(object_id))
        code = objects.show(until_ended(client, found) if wait else found, as_json)
        if not as_json:
            objects.print_lines([objects.origin(found, _name(client, found) if is_batch(object_id) else None)])
        return code
    if wait:
        raise BadInput("--wait needs the ID of a job or a batch.")
    workers, batches = client.get("/v1/workers")["data"], client.get("/v1/batches", limit=_LISTED)["data"]
    if as_json:
        print_json({"workers": workers, "batches": batches})
    else:
        objects.print_lines(objects.overview(workers, batches, [_name(client, batch) or "-" for batch in batches]))
    return 0


def _name(client: Client, batch: Object) -> str | None:
    """The one that it was given, or else its input's."""
    name: str | None = (batch["metadata"] or {}).get("name")
    if not name and batch["input_file_id"]:
        with suppress(BadInput):  # the file has been deleted
            name = client.get(f"/v1/files/{batch['input_file_id']}")["filename"]
    return name


@click.command()
@id_argument
@output_options
@report_options
@wait_option
@with_client
def results(
    client: Client,
    object_id: str,
    output: str | None,
    output_format: str | None,
    schema_columns: bool,
    drop_cut_off: bool,
    keep_cut_off: bool,
    report: bool,
    report_by: str | None,
    wait: bool,
    as_json: bool,
) -> int:
    """Write a batch's ended rows in input order, or a job's answer. The default is standard output."""
    if not is_batch(object_id):
        if output_format or schema_columns or drop_cut_off or keep_cut_off:
            raise BadInput(
                "--format, --drop-cut-off, --keep-cut-off and --schema-columns apply to a batch, not to a job."
            )
        if report or report_by:
            raise BadInput("A report is of a batch, not of a job.")
        destination = checked_output(output or "-", "json", False, False, inputs=[])  # whatever its extension
        job = client.get(job_path(object_id))
        return objects.show_answer(until_ended(client, job) if wait else job, as_json, destination)
    as_json = as_json and output not in (None, "-")  # the rows themselves are JSON lines
    destination = checked_output(
        output or "-",
        output_format,
        schema_columns,
        as_json,
        inputs=[],
        drop_cut_off=drop_cut_off,
        keep_cut_off=keep_cut_off,
    )
    destination = with_report(destination, report, report_by) or destination
    batch = client.get(batch_path(object_id))
    refuse_if_failed(follow(client, batch) if wait else batch)
    return deliver(client, object_id, destination, as_json)


@click.command()
@id_argument
@with_client
def stream(client: Client, object_id: str, as_json: bool) -> int:
    """Print a job's text as it is generated, or a batch's rows as they end."""
    return _stream_batch(client, object_id, as_json) if is_batch(object_id) else _stream_job(client, object_id, as_json)


@click.command()
@id_argument
@with_client
def cancel(client: Client, object_id: str, as_json: bool) -> int:
    """Stop a job or a batch. What has been generated is kept."""
    found = client.get(path_of(object_id))
    if found["status"] in (*ENDED_STATUSES, *ENDED_STATES):
        say(f"{object_id} had already ended.")
    else:
        client.post(f"{path_of(object_id)}/cancel")
        found = client.get(path_of(object_id), wait=_CANCEL_WAIT_S)
    objects.show(found, as_json)
    return 0


@click.command()
@id_argument
@wait_option
@with_client
def retry(client: Client, object_id: str, wait: bool, as_json: bool) -> int:
    """Run a batch's failed, expired and cancelled rows again."""
    if not is_batch(object_id):
        raise BadInput("Only a batch can be retried; to run a job again, submit it again.")
    batch = client.get(batch_path(object_id))
    if batch["status"] == "completed" and not batch["can_retry"]:
        say("There are no rows to retry.")
    else:
        batch = client.post(f"{batch_path(object_id)}/retry")
    return objects.show(until_ended(client, batch) if wait else batch, as_json)


def _stream_job(client: Client, job_id: str, as_json: bool) -> int:
    """As text, only the first choice is live, since several would interleave; the others follow at the end."""
    job: Object = {}
    for event, data in client.events(f"{job_path(job_id)}/stream"):
        job = data
        if as_json:
            print_json({"event": event, "data": data})
        elif event == "token" and data["index"] == 0:
            objects.print_text(data["text"])
            for call in data.get("tool_calls", ()):
                objects.print_text(f"\n{call['function']['name']} " if "id" in call else "")
                objects.print_text(call["function"]["arguments"])
        elif event == "reset":
            objects.print_text("\n")
            say("The job lost its worker, and its text starts again.")
    if not as_json:
        objects.print_text("".join(f"\n\n{choice['text']}" for choice in job["choices"][1:]) + "\n")
    return objects.explain(job)


def _stream_batch(client: Client, batch_id: str, as_json: bool) -> int:
    for batch, rows in client.ended_rows(batch_path(batch_id), _ROWS_POLL_S):
        refuse_if_failed(batch)
        objects.print_lines(map(json.dumps if as_json else objects.row_line, rows))
    return objects.explain(batch)


@click.command()
@click.argument("input_name", metavar="[INPUT]", required=False)
@click.option("--prompt", help="Submit this one prompt as a job, instead of a file.")
@click.option("--model", envvar="PROMPTMILL_MODEL", help="Default: the service's own.")
@wait_option
@recipe_option
@spec_options
@with_client
def submit(
    client: Client,
    input_name: str | None,
    prompt: str | None,
    model: str | None,
    wait: bool,
    as_json: bool,
    **flags: Any,
) -> int:
    """Hand a file of prompts to a service as a batch, and print its ID.

    INPUT is as for `run`. Submitted again with the same settings, it gives the same batch.
    """
    if (input_name is not None or flags["recipe"]) and prompt is None:
        with input_from_flags(input_name, flags) as checked:
            created = submit_input(client, checked, choose_model(model, checked, TERMINAL) or default_model(client))
    elif prompt is not None and input_name is None and not flags["recipe"]:
        system = flags.pop("system")  # plain text here, as there is no row to fill a template from
        request = _job_request(prompt, system, spec_from_flags(flags)) | ({"model": model} if model else {})
        created = client.post("/v1/jobs", request, key=secrets.token_hex(16))
    else:
        raise BadInput("Give either a file or --prompt TEXT.")
    if not as_json:
        click.echo(created["id"])
    if wait:
        created = until_ended(client, created)
    if as_json:
        print_json(created)
    return objects.explain(created)


def _job_request(prompt: str, system: str | None, spec: DatasetSpec) -> Object:
    if unused := sorted(spec.model_fields_set - {*Sampling.model_fields, "raw", "samples"}):
        raise BadInput(f"{flag(unused[0])} applies to a file, not to --prompt.")
    if system and spec.raw:
        raise BadInput("--system needs the chat template, which --raw turns off.")
    request: Object = {"max_tokens": max(DEFAULT_MAX_TOKENS, spec.min_tokens), "n": spec.samples, "seed": spec.seed}
    if system:
        request["messages"] = [{"role": "system", "content": system}, {"role": "user", "content": prompt}]
    else:
        request |= {"prompt": prompt, "as_user_turn": not spec.raw}
    return request | spec.sampling()
