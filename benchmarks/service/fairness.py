"""Behind a large batch on a real model: the wait of a single job, of a small batch, and of the batch in a flood."""

import random
import statistics
import time

import click

from benchmarks.service.common import bulk_rows, conclude, database_option, elapsed_ms, p95, running_service
from tests.harness.ledger import read_rows
from tests.harness.service import SMOL_MODEL
from tests.harness.waiting import wait_until

QUEUED_ROWS = 50_000
FLOOD_JOBS = 1000
WINDOW_S = 15


def first_token_ms(service, number):
    """From before the submit to the first token event, at the client."""
    question = [{"role": "user", "content": f"Question {number}: why is the sky blue?"}]
    events = []

    def ask():
        events.append(service.stream(service.submit(messages=question, max_tokens=8, ignore_eos=True)))
        assert next(events[0]).name == "token"

    waited_ms = elapsed_ms(ask)
    list(events[0])
    return waited_ms


def rows_per_s(service, batch_id):
    before = service.batch(batch_id)["request_counts"]["completed"]
    time.sleep(WINDOW_S)
    return (service.batch(batch_id)["request_counts"]["completed"] - before) / WINDOW_S


@click.command(help=__doc__)
@database_option
@click.option("--jobs", default=100)
def main(database, jobs):
    chance = random.Random(0)
    with running_service(database, model=SMOL_MODEL, threads=None, kv_memory="2GiB") as service:
        large = service.submit_batch(bulk_rows(QUEUED_ROWS))
        wait_until(lambda: service.batch(large)["request_counts"]["completed"] > 64, timeout_s=300, every_s=1)
        alone = rows_per_s(service, large)

        waits_ms = []
        for number in range(jobs):
            time.sleep(chance.uniform(0, 0.1))
            waits_ms.append(first_token_ms(service, number))
        print(f"First token: median {statistics.median(waits_ms):.0f} ms, p95 {p95(waits_ms):.0f} ms", end=", ")
        print(f"worst {max(waits_ms):.0f} ms")

        submitted_at = time.time()
        small = service.submit_batch(bulk_rows(20))
        service.batch_result(small)
        rows = read_rows(service.database, small)
        start_s = min(row.created_at + row.timings["first_token_s"] for row in rows) - submitted_at
        print(f"A batch of 20: first token after {start_s:.1f} s, done after {time.time() - submitted_at:.1f} s")

        flood = [service.submit(**row) for row in bulk_rows(FLOOD_JOBS)]
        time.sleep(WINDOW_S / 2)  # until the rows admitted before the flood have ended
        flooded = rows_per_s(service, large)
        assert service.get(f"/v1/jobs/{flood[-1]}")["status"] == "queued", "the flood ran dry"
        print(f"The large batch: {alone:.1f} rows/s alone, {flooded:.1f} behind a flood of {FLOOD_JOBS:,} jobs")
    conclude({"p95 within 250 ms": p95(waits_ms) <= 250, "a start in 10 s": start_s <= 10, "no starving": flooded > 0})


if __name__ == "__main__":
    main()
