"""What the service has and how it is doing: models, workers, totals, probes and its own schema."""

from collections import Counter
from importlib.metadata import version
from typing import Any, Literal

from flask import Blueprint, current_app
from typing_extensions import TypedDict

from promptmill.api.errors import ApiError
from promptmill.api.openapi import describe
from promptmill.api.routing import route
from promptmill.api.service import service
from promptmill.core.records import (
    ENDED_STATES,
    EncoderInfo,
    ServedModel,
    Worker,
)
from promptmill.ledger import batches, jobs, leases
from promptmill.ledger.database import Connection
from promptmill.ledger.totals import read_totals
from promptmill.ledger.transitions import TOKEN_COUNTS

routes = Blueprint("status", __name__)


class ModelObject(TypedDict):
    id: str
    object: Literal["model"]
    created: int
    owned_by: str
    context_tokens: int | None
    encoder: EncoderInfo | None  # None for a language model, and until it has loaded
    workers: int


class ModelList(TypedDict):
    object: Literal["list"]
    data: list[ModelObject]


class WorkerList(TypedDict):
    object: Literal["list"]
    data: list[Worker]


class QueueDepth(TypedDict):
    queued_jobs: int
    queued_rows: int
    running_jobs: int
    running_rows: int


class Stats(TypedDict):
    version: str
    queue: QueueDepth
    totals: dict[str, int]


class Probe(TypedDict):
    status: Literal["ok"]


@route(routes, "GET", "/v1/models", reply=ModelList)
def list_models() -> ModelList:
    """List the models that jobs can name, the default one first."""
    with service().database.read() as connection:
        known = {model.name: model for model in leases.served_models(connection)}
        workers = Counter(worker.model for worker in leases.live_workers(connection))
    names = dict.fromkeys([service().settings.model, *known])
    return {"object": "list", "data": [_model_view(name, known.get(name), workers[name]) for name in names]}


@route(routes, "GET", "/v1/models/<rest:model>", reply=ModelObject)
def get_model(model: str) -> ModelObject:
    """Describe a model."""
    name = service().known_model(model)
    listed = (found for found in list_models()["data"] if found["id"] == name)
    return next(listed, _model_view(name, None, 0))  # a provider's models are listed only while they have a worker


@route(routes, "GET", "/v1/workers", reply=WorkerList)
def list_workers() -> WorkerList:
    """List the live workers."""
    with service().database.read() as connection:
        return {"object": "list", "data": leases.live_workers(connection)}


@route(routes, "GET", "/v1/stats", reply=Stats)
def get_stats() -> Stats:
    """Count what is queued and running, and the jobs and tokens so far."""
    with service().database.read() as connection:
        queue, totals = queue_depth(connection), read_totals(connection)
    counts = {name: int(totals[name]) for name in (*ENDED_STATES, "retries", *TOKEN_COUNTS)}
    return {"version": version("promptmill"), "queue": queue, "totals": counts}


@route(routes, "GET", "/health", reply=Probe, public=True)
def health() -> Probe:
    """Succeed while this process can answer."""
    return {"status": "ok"}


@route(routes, "GET", "/ready", reply=Probe, public=True)
def ready() -> Probe:
    """Succeed when a job would run: the database, Redis and a worker are all there."""
    api = service()
    with api.database.read() as connection:
        has_workers = bool(leases.live_variants(connection))
    if api.settings.redis_location and not api.dispatcher.redis_is_up():
        raise ApiError(503, "Redis cannot be reached. Jobs are accepted, and wait.", code="redis_unavailable")
    if not has_workers:
        raise ApiError(503, "No worker is running yet. Jobs are accepted, and wait.", code="no_workers")
    return {"status": "ok"}


@route(routes, "GET", "/openapi.json", reply=dict[str, Any])
def openapi() -> dict[str, Any]:
    """Describe every route."""
    return describe(current_app, bool(service().settings.api_keys))


def queue_depth(connection: Connection) -> QueueDepth:
    """From the batches' counts and small indexes, so a million waiting rows cost nothing."""
    running_jobs, running_rows = jobs.count_running(connection)
    return {
        "queued_jobs": max(0, jobs.count_unfinished(connection) - running_jobs),
        "queued_rows": max(0, batches.count_unfinished_rows(connection) - running_rows),
        "running_jobs": running_jobs,
        "running_rows": running_rows,
    }


def _model_view(name: str, model: ServedModel | None, workers: int) -> ModelObject:
    return {
        "id": name,
        "object": "model",
        "created": int(model.created_at) if model else 0,
        "owned_by": "promptmill",
        "context_tokens": (model and model.context_tokens) or None,
        "encoder": model.encoder if model else None,
        "workers": workers,
    }
