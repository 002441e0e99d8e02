"""Two models on the same CPUs: their speed together against one alone, a single job's wait, and the idle one's memory.

The second model is the first under its folder's name, so both do the same work a token. Each runs the same batch
as the one alone does: two batches of one model would fill each other's last steps, which two models cannot.
"""

import statistics
import time

import click
import psutil

from benchmarks.service.common import bulk_rows, conclude, elapsed_ms, workspace
from promptmill.core.settings import Settings
from promptmill.launcher.local_service import LocalService
from promptmill.models.source import resolve_model
from tests.harness.client import Client
from tests.harness.service import SMOL_MODEL
from tests.harness.waiting import wait_until


def tokens_per_s(client, models, rows):
    """Of one batch for each of `models`, all at once."""
    began = time.perf_counter()
    batches = [client.submit_batch({**row, "model": model} for row in bulk_rows(rows)) for model in models]
    tokens = sum(client.batch_result(batch, timeout_s=600)["usage"]["output_tokens"] for batch in batches)
    return tokens / (time.perf_counter() - began)


def resident_mib(client, model):
    pids = [worker["pid"] for worker in client.workers() if worker["model"] == model]
    return sum(psutil.Process(pid).memory_info().rss for pid in pids) / 2**20


@click.command(help=__doc__)
@click.option("--rows", default=96)
@click.option("--threads", type=int)
def main(rows, threads):
    with (
        workspace() as (folder, _),
        LocalService(Settings(model=SMOL_MODEL, data_dir=folder, threads=threads)) as service,
    ):
        other = str(resolve_model(SMOL_MODEL, None, folder).path("config.json").parent)
        service.serve([other])
        service.wait_until_ready()
        client = Client(service.url, service.api_key)
        tokens_per_s(client, [SMOL_MODEL, other], 2)
        alone, together = tokens_per_s(client, [SMOL_MODEL], rows), tokens_per_s(client, [SMOL_MODEL, other], rows)
        print(f"One model: {alone:,.0f} tokens/s. Two in time slices: {together:,.0f}, or {together / alone:.0%}")

        large = client.submit_batch(bulk_rows(2000))
        wait_until(lambda: client.batch(large)["request_counts"]["completed"])
        waits_ms = [elapsed_ms(lambda: client.generate(model=other, prompt="Hi", max_tokens=1)) for _ in range(10)]
        print(f"A job of one token for the other model, beside a batch: median {statistics.median(waits_ms):.0f} ms")
        busy_mib = resident_mib(client, other)
        wait_until(lambda: resident_mib(client, other) < busy_mib - 50, "its weights to leave memory", every_s=0.5)
        print(f"That model's workers: {busy_mib:.0f} MiB after a job, {resident_mib(client, other):.0f} MiB when idle")
    conclude({"90% of one model's speed": together >= 0.9 * alone, "a job within 1 s": max(waits_ms) < 1000})


if __name__ == "__main__":
    main()
