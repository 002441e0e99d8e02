"""`promptmill bench`."""

from typing import TYPE_CHECKING, Any

import click

from promptmill.cli.bench.drive import fresh_service, run_workload
from promptmill.cli.bench.workloads import WORKLOADS
from promptmill.cli.flags.settings import ENGINE, settings_options
from promptmill.cli.messages import print_json, say
from promptmill.client.connection import Object
from promptmill.jobs.core.settings import Settings

if TYPE_CHECKING:
    from promptmill.cli.bench.limit import Limit

_USUAL = ("dataset", "distinct", "single")


@click.command()
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rows", type=click.IntRange(1, 10_000), help="Rows in each workload, in place of its usual number.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@settings_options(*ENGINE, "workers")
def bench(settings: Settings, workloads: tuple[str, ...], rows: int | None, as_json: bool) -> None:
    """Measure this machine's speed, through the whole service.

    By default it runs three workloads: dataset (one shared instruction, sampled), distinct (no shared text) and
    single (one request at a time). label (one token for each text) counts rows a second. The limit is the speed of
    the model's weight products alone.
    """
    results: dict[str, dict[str, Any]] = {}
    for name in workloads or _USUAL:
        workload = WORKLOADS[name].with_rows(rows)
        with fresh_service(settings.replace(database_url=None, redis_url=None)) as client:
            workers = client.get("/v1/workers")["data"]
            setup = {field: workers[0][field] for field in ("model", "precision", "kernel", "threads")}
            if not results:
                say(
                    "{model}, {precision}, kernel {kernel}, ".format(**setup)
                    + f"{len(workers)} x {setup['threads']} threads"
                )
            reading = run_workload(client, settings.model, workload)
        limit = _measure_limit(settings, workers)
        limit_per_s = limit and limit.tokens_per_s(reading, workload.one_at_a_time)
        results[name] = {"tokens_per_s": reading.tokens_per_s, "limit_tokens_per_s": limit_per_s}
        if not as_json:
            share = (
                f"  {reading.tokens_per_s / limit_per_s:4.0%} of the limit, {limit_per_s:,.1f}" if limit_per_s else ""
            )
            click.echo(f"{name:<9}{reading.tokens_per_s:9,.1f} {workload.unit}/s{share}")
    if as_json:
        print_json({**setup, "workers": len(workers), "workloads": results})


def _measure_limit(settings: Settings, workers: list[Object]) -> "Limit | None":
    """Only a transformer on the native kernels has one."""
    from promptmill.models.architectures.base import Transformer
    from promptmill.worker.engine.loading import open_model

    model, _ = open_model(settings)
    if workers[0]["precision"] == "fp32" or not isinstance(model, Transformer):
        return None
    from promptmill.cli.bench.limit import measure_limit

    return measure_limit(model, settings, workers[0]["kernel"], sum(worker["threads"] for worker in workers))
