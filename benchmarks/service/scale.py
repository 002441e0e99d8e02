"""Memory and response times with 10,000 rows queued, then with a million, while a worker runs."""

import statistics
import time

import click
import psutil

from benchmarks.service.common import conclude, database_option, elapsed_ms, running_service, stored_rows
from promptmill.batches.pace import WINDOW_ROWS
from promptmill.core.records import Variant
from promptmill.queueing.broker import bulk_queue, connect_redis
from promptmill.queueing.dispatch import Dispatcher
from tests.harness.waiting import wait_until

FEW_ROWS = 10_000
REPEATS = 100
ROW = {"prompt": "hello", "max_tokens": 400, "ignore_eos": True}
MOST_GROWTH = 1.5


def enqueue(service, rows):
    began = time.monotonic()
    batch_id = service.submit_batch(ROW for _ in range(rows))
    wait_until(lambda: stored_rows(service, batch_id) == rows, "the rows to be stored", timeout_s=1800, every_s=0.5)
    print(f"{rows:,} rows uploaded, checked and stored in {time.monotonic() - began:.0f} s", flush=True)
    # A poll reads the latest rows for the batch's pace, so both batches need a full window of them.
    wait_until(
        lambda: service.batch(batch_id)["request_counts"]["completed"] >= WINDOW_ROWS, timeout_s=300, every_s=0.5
    )
    return batch_id


def measure(service, batch_id):
    job_id = service.generate(prompt="hello", max_tokens=1)["id"]
    [worker] = service.workers()
    variant = Variant(*(worker[name] for name in Variant._fields))
    # A Redis database that no worker reads, so that each call finds its queue empty. The rows are sent again later.
    aside = psutil.Process(worker["pid"]).environ()["PROMPTMILL_REDIS_URL"] + "?db=1"
    dispatcher, redis = Dispatcher(service.database, aside), connect_redis(aside)

    def dispatch():
        dispatcher.fill(variant, workers=0, slice_rows=8)
        assert redis.delete(bulk_queue(variant))

    actions = {
        "poll a job": lambda: service.get(f"/v1/jobs/{job_id}"),
        "poll the batch": lambda: service.batch(batch_id),
        "list jobs": lambda: service.get("/v1/jobs", limit=1),
        "list batches": lambda: service.get("/v1/batches", limit=1),
        "list finished rows": lambda: service.get(f"/v1/batches/{batch_id}/rows", limit=5),
        "read /metrics": lambda: service.http.get("/metrics").raise_for_status(),
        "dispatch a slice": dispatch,
    }
    found = {f"{name}, ms": statistics.median(elapsed_ms(do) for _ in range(REPEATS)) for name, do in actions.items()}
    for process in service.process.family():
        words = process.cmdline()
        for part, matches in {"API": "api" in words, "worker": "worker" in words, "Redis": "redis" in words[0]}.items():
            if matches:
                found[f"{part}, MB"] = max(found.get(f"{part}, MB", 0), process.memory_info().rss / 1e6)
    return found


@click.command(help=__doc__)
@database_option
@click.option("--rows", default=1_000_000)
def main(database, rows):
    # A KV cache so small that it is full by the first reading: it grows with the rows run, not the rows queued.
    with running_service(database, max_batch=8, kv_memory="16MiB") as service:
        few = measure(service, enqueue(service, FEW_ROWS))
        many = measure(service, enqueue(service, rows))
    print(f"{database:24}{FEW_ROWS:>12,}{rows:>12,}")
    for name in few:
        print(f"{name:24}{few[name]:12.1f}{many[name]:12.1f}")
    conclude({f"flat: {name}": many[name] <= MOST_GROWTH * few[name] for name in few})


if __name__ == "__main__":
    main()
