"""What the service adds to an encoder: its speed against the bare encoder's, and the CPU time spent outside the engine.

The bare encoder is given its texts already tokenized, so tokenizing counts against the service.
"""

import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import click
import psutil

from benchmarks.service.common import conclude
from promptmill.cli.bench.workloads import embed_texts
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.settings import Settings
from promptmill.launcher.local_service import LocalService
from promptmill.models.encoders.encoder import load_encoder
from promptmill.models.packed_folder import packed_folder
from promptmill.models.source import resolve_model
from tests.harness.client import Client, checked

ROUTE = "/v1/embeddings"
TARGET_SHARE = 0.9


def bodies(texts, size, encoding):
    return [{"input": texts[at : at + size], "encoding_format": encoding} for at in range(0, len(texts), size)]


def over_http(client, requests):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda body: checked(client.http.post(ROUTE, json=body)), requests))


def as_batch(client, requests):
    batch = client.get(f"/v1/batches/{client.submit_batch(requests, ROUTE)}", wait=600)
    assert batch["request_counts"]["completed"] == len(requests), batch
    checked(client.http.get(f"/v1/files/{batch['output_file_id']}/content"))


WAYS = {
    "256 to a request, Base64": (over_http, 256, "base64"),
    "32 to a request, floats": (over_http, 32, "float"),
    "a batch, 256 to a line": (as_batch, 256, "base64"),
    "a batch, 1 to a line": (as_batch, 1, "float"),
}


def cpu_s(worker):
    """Of the whole service, and of the engine's threads alone, which are the worker's busiest."""
    in_all = sum(sum(process.cpu_times()[:2]) for process in psutil.Process().children(recursive=True))
    threads = sorted(own.user_time + own.system_time for own in psutil.Process(worker["pid"]).threads())
    return in_all, sum(threads[-worker["threads"] :])


def bare_s(settings, threads, texts):
    source = resolve_model(settings.model, None, settings.cache_dir)
    encoder = load_encoder(source, settings.precision, settings.kernel, threads, packed_folder(settings.cache_dir))
    sequences = encoder.tokenize(texts)
    encoder.run(sequences[:256])
    began = time.perf_counter()
    encoder.run(sequences)
    return time.perf_counter() - began


@click.command(help=__doc__)
@click.option("--model", default=DEFAULT_ENCODER)
@click.option("--texts", "count", default=8192)
@click.option("--threads", type=int)
def main(model, count, threads):
    texts, shares = embed_texts(count), {}
    with (
        tempfile.TemporaryDirectory() as folder,
        LocalService(settings := Settings(model=model, data_dir=Path(folder), workers=1, threads=threads)) as service,
    ):
        service.wait_until_ready()
        client = Client(service.url, service.api_key)
        (worker,) = client.workers()
        over_http(client, bodies(texts[:512], 256, "base64"))
        alone_s = bare_s(settings, worker["threads"], texts)
        print(f"The bare encoder: {count / alone_s:,.0f} texts/s on {worker['threads']} threads")
        for name, (send, size, encoding) in WAYS.items():
            before, began = cpu_s(worker), time.perf_counter()
            send(client, bodies(texts, size, encoding))
            shares[name] = alone_s / (time.perf_counter() - began)
            in_all_s, engine_s = (now - then for now, then in zip(cpu_s(worker), before, strict=True))
            outside = (
                f"{1e6 * (in_all_s - engine_s) / count:,.0f} µs a text, {in_all_s / engine_s - 1:.1%} of the engine's"
            )
            print(f"{name}: {shares[name]:.0%} of that speed. CPU outside the engine: {outside}")
    conclude({f"{TARGET_SHARE:.0%} with {name}": shares[name] >= TARGET_SHARE for name in WAYS if "256" in name})


if __name__ == "__main__":
    main()
