"""How many rows a second the queue carries when generating costs next to nothing, and how many workers that feeds."""

import random
import time

import click
import psutil

from benchmarks.service.common import bulk_rows, database_option, running_service
from tests.harness.locks import holds_write_lock
from tests.harness.service import SMOL_MODEL
from tests.harness.waiting import wait_until

WORKERS = 8
WINDOW_S = 15


def steady_rows_per_s(service, rows, warm_rows, meanwhile):
    batch_id = service.submit_batch(rows)

    def completed():
        return service.batch(batch_id)["request_counts"]["completed"]

    wait_until(lambda: completed() > warm_rows, "the batch to get going", timeout_s=300, every_s=0.5)
    before, began = completed(), time.monotonic()
    while time.monotonic() < began + WINDOW_S:
        meanwhile()
    rate = (completed() - before) / (time.monotonic() - began)
    assert service.batch(batch_id)["status"] == "in_progress", "the batch ran dry"
    return rate


@click.command(help=__doc__)
@database_option
def main(database):
    with running_service(database, workers=WORKERS) as service:
        rows = [{"prompt": "a", "max_tokens": 1}] * 200_000
        ceiling = steady_rows_per_s(service, rows, 10_000, lambda: time.sleep(1))
    print(f"{database}: {ceiling:,.0f} rows/s with {WORKERS} workers and a tiny model")

    # A real worker commits a few rows at a time, so its share of the one write lock is the tighter bound.
    with running_service(database, model=SMOL_MODEL, threads=None, kv_memory="2GiB") as service:
        worker, samples = psutil.Process(service.workers()[0]["pid"]), []

        def sample():
            time.sleep(random.uniform(0, 0.01))
            samples.append(holds_write_lock(worker, service.database))

        real = steady_rows_per_s(service, bulk_rows(5000), 64, sample)
    share = max(1, sum(samples)) / len(samples)
    print(f"A real worker: {real:.1f} rows/s, holding the write lock {share:.1%} of the time")
    print(f"Workers that the queue feeds: {ceiling / real:.0f} by rows, {1 / share:.0f} by the lock")


if __name__ == "__main__":
    main()
