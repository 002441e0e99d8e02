"""Times a workload through the whole service: HTTP, queue, worker and database."""

import io
import json
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from promptmill.cli.bench.workloads import WARM_UP, Body, Workload, embed_texts
from promptmill.cli.messages import TERMINAL
from promptmill.client.connection import Client, Object, batch_path
from promptmill.client.errors import NoService
from promptmill.client.following import wait_for_workers, workers_for
from promptmill.client.private import private_service
from promptmill.core.records import ENDED_STATUSES
from promptmill.core.settings import Settings

_CHAT = "/v1/chat/completions"
_TEXTS_PER_REQUEST = 256
_CLIENTS_PER_WORKER = 3  # so that the next request is tokenized while one runs


@dataclass(frozen=True)
class Reading:
    rows: int
    generated_tokens: int
    computed_prompt_tokens: int
    seconds: float

    @property
    def tokens_per_s(self) -> float:
        return self.generated_tokens / self.seconds


@contextmanager
def fresh_service(settings: Settings) -> Iterator[Client]:
    """A service of its own for each reading, so that none finds an earlier one's prompts in the prefix cache."""
    with private_service(settings, None, TERMINAL) as client:
        if wait_for_workers(client, settings.model)[0]["encoder"]:
            as_embeddings(client, settings.model, embed_texts(_TEXTS_PER_REQUEST, seed=1))
        else:
            client.post(_CHAT, {"model": settings.model, **WARM_UP})
        yield client


def run_workload(client: Client, model: str, workload: Workload) -> Reading:
    if workload.embeds:
        return as_embeddings(client, model, [body["input"] for body in workload.bodies()])
    bodies = [{"model": model, **body} for body in workload.bodies()]
    return as_completions(client, bodies, clients=1) if workload.one_at_a_time else as_batch(client, bodies)


def as_completions(client: Client, bodies: list[Body], clients: int) -> Reading:
    """Works with any OpenAI-compatible server."""
    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        replies = list(pool.map(lambda body: client.post(_CHAT, body), bodies))
    return _reading(replies, time.perf_counter() - started)


def as_embeddings(client: Client, model: str, texts: list[str]) -> Reading:
    """A vector counts as a generated token. They come in Base64, as the `openai` package asks for them."""
    groups = [texts[first : first + _TEXTS_PER_REQUEST] for first in range(0, len(texts), _TEXTS_PER_REQUEST)]
    clients = _CLIENTS_PER_WORKER * len(workers_for(client, model))

    def embed(group: list[str]) -> tuple[int, int]:
        reply = client.post(
            "/v1/embeddings", {"model": model, "input": group, "encoding_format": "base64", "truncate": True}
        )
        return len(reply["data"]), reply["usage"]["prompt_tokens"]

    started = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        vectors, tokens = map(sum, zip(*pool.map(embed, groups), strict=True))
    return Reading(len(texts), vectors, tokens, time.perf_counter() - started)


def as_batch(client: Client, bodies: list[Body]) -> Reading:
    """The time runs from before the upload until the results are downloaded."""
    with tempfile.NamedTemporaryFile("w", suffix=".jsonl") as file:
        for row, body in enumerate(bodies):
            print(json.dumps({"custom_id": str(row), "method": "POST", "url": _CHAT, "body": body}), file=file)
        file.flush()
        started = time.perf_counter()
        uploaded = client.upload(Path(file.name), "bench.jsonl", key=Path(file.name).stem)
    batch = client.post("/v1/batches", {"input_file_id": uploaded["id"], "endpoint": _CHAT, "completion_window": "24h"})
    while batch["status"] not in ENDED_STATUSES:
        batch = client.get(batch_path(batch["id"]), wait=30)
    if batch["request_counts"]["completed"] != len(bodies):
        failed = client.get(f"{batch_path(batch['id'])}/rows", status="failed", limit=1)["data"]
        cause = failed[0]["error"]["message"] if failed else f"Its batch ended as {batch['status']}."
        raise NoService(f"The model cannot run this workload: {cause}")
    results = io.BytesIO()
    client.download(f"/v1/files/{batch['output_file_id']}/content", results)
    seconds = time.perf_counter() - started
    return _reading([json.loads(line)["response"]["body"] for line in results.getvalue().splitlines()], seconds)


def _reading(replies: list[Object], seconds: float) -> Reading:
    usages = [reply["usage"] for reply in replies]
    cached = sum(usage.get("prompt_tokens_details", {}).get("cached_tokens", 0) for usage in usages)
    generated, prompts = (sum(usage[name] for usage in usages) for name in ("completion_tokens", "prompt_tokens"))
    return Reading(len(replies), generated, prompts - cached, seconds)
