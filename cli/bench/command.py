"""`promptmill bench`."""

from typing import TYPE_CHECKING, Any

import click

from promptmill.cli.bench.drive import fresh_service, run_workload
from promptmill.cli.bench.workloads import WORKLOADS
from promptmill.cli.flags.settings import ENGINE, settings_options
from promptmill.cli.messages import print_json, say
from promptmill.client.connection import Object
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.settings import Settings

if TYPE_CHECKING:
    from promptmill.cli.bench.limit import EncoderProducts, Products

_USUAL = ("dataset", "distinct", "label", "single")


@click.command()
@click.argument("workloads", nargs=-1, type=click.Choice(list(WORKLOADS)))
@click.option("--rows", type=click.IntRange(1, 10_000), help="Rows in each workload, in place of its usual number.")
@click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
@settings_options(*ENGINE, "workers")
def bench(settings: Settings, workloads: tuple[str, ...], rows: int | None, as_json: bool) -> None:
    """Measure this machine's speed, through the whole service.

    By default it runs four workloads: dataset (one shared instruction, sampled), distinct (no shared text), label (one
    token for each text, so it counts rows a second) and single (one request at a time). Beside each is the share of
    the cores' peak of 8-bit multiply-adds that its weight products take. The workload embed measures an encoder:
    the one that --model names, or else the default one.
    """
    from promptmill.launcher.local_service import is_an_encoder

    results: dict[str, dict[str, Any]] = {}
    setup: Object = {}
    given = settings.model_fields_set
    settings = settings.replace(database_url=None, redis_url=None)
    for name in workloads or (("embed",) if is_an_encoder(settings) else _USUAL):
        workload, own = WORKLOADS[name].with_rows(rows), settings
        if workload.embeds and "model" not in given:
            own = settings.for_model(DEFAULT_ENCODER)
        with fresh_service(own) as client:
            workers = client.get("/v1/workers")["data"]
            if own.model != setup.get("model"):
                setup = {field: workers[0][field] for field in ("model", "precision", "kernel", "threads")}
                products, peak_per_s = _measure_limit(own, workers) or (None, None)
                say(
                    "{model}, {precision}, kernel {kernel}, ".format(**setup)
                    + f"{len(workers)} x {setup['threads']} threads"
                    + (f", peak {peak_per_s / 1e9:,.0f} billion multiply-adds/s" if peak_per_s else "")
                )
            reading = run_workload(client, own.model, workload)
        share = products.of(reading) / reading.seconds / peak_per_s if products and peak_per_s else None
        results[name] = {
            "model": own.model,
            "tokens_per_s": reading.tokens_per_s,
            "limit_tokens_per_s": share and reading.tokens_per_s / share,
            "share_of_peak": share,
        }
        if not as_json:
            speed = f"{name:<9}{reading.tokens_per_s:9,.1f} {workload.unit + '/s':<8}"
            click.echo(f"{speed}  {share:4.0%} of the peak" if share else speed.rstrip())
    if as_json:
        print_json({**setup, "workers": len(workers), "peak_multiply_adds_per_s": peak_per_s, "workloads": results})


def _measure_limit(settings: Settings, workers: list[Object]) -> "tuple[Products | EncoderProducts, float] | None":
    """Only a transformer on the native kernels has one."""
    if workers[0]["precision"] == "fp32":
        return None
    from promptmill.cli.bench.limit import count_encoder_products, count_products, measure_peak
    from promptmill.models.architectures.base import Transformer
    from promptmill.worker.engine.loading import open_model

    products: Products | EncoderProducts
    if workers[0]["encoder"]:
        products = count_encoder_products(settings)
    elif isinstance(model := open_model(settings)[0], Transformer):
        products = count_products(model)
    else:
        return None
    return products, measure_peak(workers[0]["kernel"], sum(worker["threads"] for worker in workers))
