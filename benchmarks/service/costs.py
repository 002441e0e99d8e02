"""What three large requests cost: exports with log-probabilities, readers that read nothing, and a cancel."""

import json
import socket
import time
from contextlib import ExitStack
from pathlib import Path

import click
import httpx
import psutil

from benchmarks.service.common import conclude, database_option, elapsed_ms, running_service
from tests.harness.waiting import wait_until

LARGE = {"max_tokens": 512, "ignore_eos": True, "logprobs": 20}
LONG = {"max_tokens": 2000, "ignore_eos": True}
READERS = 200
MOST_GROWTH = 2
MOST_CANCEL_S = 2


def peak_mb(process):
    """Linux only."""
    return int(Path(f"/proc/{process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) / 1e3


def submit_dataset(service, rows, **dataset):
    upload = {"file": ("rows.txt", "hello\n" * rows)}
    file = service.http.post("/v1/files", data={"purpose": "batch"}, files=upload).json()
    return service.post("/v1/batches", input_file_id=file["id"], dataset=dataset)["id"]


def export(service, api, rows):
    batch_id = submit_dataset(service, rows, **LARGE, min_chars=1)
    service.batch_result(batch_id, timeout_s=600)
    for part in ("manifest", "export?format=jsonl", "export?format=parquet", "rows?limit=1000"):
        began = time.monotonic()
        with service.http.stream("GET", f"/v1/batches/{batch_id}/{part}") as response:
            size_mb = sum(map(len, response.raise_for_status().iter_bytes())) / 1e6
        print(
            f"{rows} rows, {part}: {size_mb:.0f} MB in {time.monotonic() - began:.1f} s, API peak {peak_mb(api):.0f} MB"
        )
    return peak_mb(api)


def read_nothing(service, api):
    job, url = service.generate(prompt="hello", n=2, **LARGE), httpx.URL(service.url)
    before_s = sum(api.cpu_times()[:2])
    with ExitStack() as stack:
        for _ in range(READERS):
            reader = stack.enter_context(socket.create_connection((url.host, url.port)))
            reader.sendall(f"GET /v1/jobs/{job['id']}/stream HTTP/1.1\r\nHost: {url.host}\r\n\r\n".encode())
        slowest_ms = max(elapsed_ms(lambda: service.http.get("/metrics").raise_for_status()) for _ in range(100))
        spent_s = sum(api.cpu_times()[:2]) - before_s
    size_mb = len(json.dumps(job)) / 1e6
    print(f"{READERS} idle readers of {size_mb:.1f} MB: {spent_s:.1f} CPU s, slowest /metrics {slowest_ms:.0f} ms")


def cancel(service, kind, batch_id, rows):
    wait_until(lambda: service.batch(batch_id)["request_counts"]["completed"], "a row for the output file", 600)
    began = time.monotonic()
    service.post(f"/v1/batches/{batch_id}/cancel")
    wait_until(lambda: not any(worker["load"].get("running") for worker in service.workers()), "the work to stop")
    stopped_s = time.monotonic() - began
    assert service.get(f"/v1/batches/{batch_id}", wait=600)["status"] == "cancelled"
    print(f"{rows:,} rows of {kind}: stopped in {stopped_s:.1f} s, files in {time.monotonic() - began:.1f} s")
    return stopped_s


@click.command(help=__doc__)
@database_option
@click.option("--exported-rows", default=500)
@click.option("--cancelled-rows", default=100_000)
def main(database, exported_rows, cancelled_rows):
    with running_service(database, max_batch=8) as service:
        api = max((p for p in service.process.family() if "api" in p.cmdline()), key=psutil.Process.num_threads)
        bodies = ({"prompt": "hello", **LONG} for _ in range(cancelled_rows))
        cancel_s = max(
            cancel(service, "an OpenAI file", service.submit_batch(bodies), cancelled_rows),
            cancel(service, "a dataset", submit_dataset(service, cancelled_rows, **LONG), cancelled_rows),
        )
        few_mb, many_mb = export(service, api, exported_rows // 10), export(service, api, exported_rows)
        read_nothing(service, api)
    conclude({"flat exports": many_mb <= MOST_GROWTH * few_mb, "a quick cancel": cancel_s <= MOST_CANCEL_S})


if __name__ == "__main__":
    main()
