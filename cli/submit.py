"""`promptmill submit`: hand a file or one prompt to a running service."""

import secrets
from typing import Any

import click

from promptmill.cli import reports
from promptmill.cli.client_options import with_client
from promptmill.cli.dataset_options import spec_from_flags, spec_options
from promptmill.cli.inputs import checked_input
from promptmill.cli.messages import BadInput, print_json
from promptmill.cli.options import flag
from promptmill.cli.remote import until_ended, wait_option
from promptmill.cli.submission import choose_model, default_model, submit_input
from promptmill.client.connection import Client, Object
from promptmill.jobs.core.requests import Sampling
from promptmill.jobs.datasets.spec import DEFAULT_MAX_TOKENS, DatasetSpec


@click.command()
@click.argument("input_name", metavar="[INPUT]", required=False)
@click.option("--prompt", help="Submit this one prompt as a job, instead of a file.")
@click.option("--model", envvar="PROMPTMILL_MODEL", help="Default: the service's own.")
@wait_option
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
    if input_name is not None and prompt is None:
        with checked_input(input_name, spec_from_flags(flags)) as checked:
            created = submit_input(client, checked, choose_model(model, checked) or default_model(client))
    elif prompt is not None and input_name is None:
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
    return reports.explain(created)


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
