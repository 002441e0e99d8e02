"""/v1/batches: OpenAI's routes, with long polls, retry and delete."""

import heapq
import time
from collections.abc import Generator
from contextlib import closing

from flask import Blueprint

from promptmill.api import past_runs
from promptmill.api.bodies import json_body
from promptmill.api.connections import client_check
from promptmill.api.errors import ApiError, not_found
from promptmill.api.paging import Deleted, Page, Paging, page
from promptmill.api.routes.files import visible_file
from promptmill.api.routing import Waiting, route
from promptmill.api.service import service
from promptmill.api.submission import idempotency_key
from promptmill.api.views import BatchObject, batch_view
from promptmill.batches import lifecycle
from promptmill.batches.kinds.registry import kind_for
from promptmill.batches.request import BatchChange, BatchRequest
from promptmill.batches.setup import Setup, setup_of
from promptmill.core.limits import backlog_is_full
from promptmill.core.records import ENDED_STATUSES, Batch
from promptmill.ledger import batches, files, idempotency, leases
from promptmill.ledger.database import Connection
from promptmill.queueing.follower import IDLE_S
from promptmill.queueing.token_log import BATCHES_TOPIC

routes = Blueprint("batches", __name__)


@route(routes, "POST", "/v1/batches", body=BatchRequest, reply=BatchObject, idempotent=True)
def create_batch(body: BatchRequest) -> BatchObject:
    """Start a batch from an uploaded file."""
    api = service()
    body = body.model_copy(update={"input_file_id": past_runs.own_input(body.input_file_id)})
    columns = kind_for(body).new_columns(body, api)
    key = idempotency_key(json_body())
    with api.database.write() as connection:
        if batch_ids := idempotency.recall(connection, key):
            return batch_view(connection, visible_batch(connection, batch_ids[0]))
        if body.input_file_id:
            visible_file(connection, body.input_file_id, "input_file_id")
        check_backlog(connection, columns.get("model"))
        batch_id = lifecycle.create(connection, body, **columns)
        idempotency.remember(connection, key, [batch_id])
        created = batch_view(connection, visible_batch(connection, batch_id))
    api.batches_changed()
    return created


@route(routes, "GET", "/v1/batches", query=Paging, reply=Page[BatchObject])
def list_batches(query: Paging) -> Page[BatchObject]:
    """List batches."""
    with service().database.read() as connection:
        own = [batch_view(connection, batch) for batch in batches.listed(connection, query.span)]
    runs = past_runs.listed_runs(query.span)
    return page(heapq.merge(own, runs, key=lambda batch: batch["id"], reverse=query.order == "desc"), query)


@route(routes, "GET", "/v1/batches/<batch_id>", query=Waiting, reply=BatchObject)
def get_batch(batch_id: str, query: Waiting) -> BatchObject:
    """Get a batch, or wait for it to end."""
    with closing(looks(query.wait)) as moments:
        for is_last in moments:
            batch = read_batch(batch_id)
            if is_last or batch.status in ENDED_STATUSES:
                break
    with service().database.read() as connection:
        return batch_view(connection, batch)


@route(routes, "POST", "/v1/batches/<batch_id>", body=BatchChange, reply=BatchObject)
def change_batch(batch_id: str, body: BatchChange) -> BatchObject:
    """Replace a batch's metadata, and with it its name."""
    if run := service().run:
        run.set_metadata(batch_id, body.metadata)
    else:
        with service().database.write() as connection:
            batches.change(connection, visible_batch(connection, batch_id).id, metadata=body.metadata)
    with service().database.read() as connection:
        return batch_view(connection, visible_batch(connection, batch_id))


@route(routes, "GET", "/v1/batches/<batch_id>/settings", reply=Setup)
def get_settings(batch_id: str) -> Setup:
    """Get the request that would make a batch again, and what the check of its file found."""
    with service().database.read() as connection:
        return setup_of(connection, visible_batch(connection, batch_id))


@route(routes, "POST", "/v1/batches/<batch_id>/cancel", reply=BatchObject)
def cancel_batch(batch_id: str) -> BatchObject:
    """Stop a batch and keep its finished rows. One that is already ending or has ended is left as it is."""
    with service().database.write() as connection:
        lifecycle.cancel(connection, visible_batch(connection, batch_id))
        cancelled = batch_view(connection, visible_batch(connection, batch_id))
    service().batches_changed()
    return cancelled


@route(routes, "POST", "/v1/batches/<batch_id>/retry", reply=BatchObject, idempotent=True)
def retry_batch(batch_id: str) -> BatchObject:
    """Run an ended batch's failed, expired and cancelled rows again."""
    key = idempotency_key(None)
    with service().database.write() as connection:
        batch = visible_batch(connection, batch_id)
        if not idempotency.recall(connection, key):
            _check_can_retry(connection, batch)
            if lifecycle.can_retry(batch):
                check_backlog(connection, batch.model)
                lifecycle.retry(connection, batch)
            idempotency.remember(connection, key, [batch_id])
        retried = batch_view(connection, visible_batch(connection, batch_id))
    service().batches_changed()
    service().dispatcher.dispatch()
    return retried


@route(routes, "DELETE", "/v1/batches/<batch_id>", reply=Deleted)
def delete_batch(batch_id: str) -> Deleted:
    """Delete a batch with its rows and result files, stopping it if it has not ended."""
    if run := service().run:
        past_runs.delete_run(run)
    else:
        with service().database.write() as connection:
            lifecycle.delete(connection, visible_batch(connection, batch_id))
    service().batches_changed()
    return {"id": batch_id, "object": "batch", "deleted": True}


def visible_batch(connection: Connection, batch_id: str) -> Batch:
    batch = batches.find(connection, batch_id)
    if batch is None or batch.deleted:
        raise not_found("batch", batch_id)
    return batch


def read_batch(batch_id: str) -> Batch:
    with service().database.read() as connection:
        return visible_batch(connection, batch_id)


def looks(wait_s: float) -> Generator[bool]:
    """The moments of a long poll at which to look at a batch, each with whether it is the last."""
    yield not wait_s
    deadline, check_client = time.monotonic() + wait_s, client_check()
    with service().slots.hold(), service().subscriptions.listen(BATCHES_TOPIC) as mailbox:
        while True:
            mailbox.take(max(0, min(IDLE_S, deadline - time.monotonic())))
            check_client()
            yield time.monotonic() >= deadline


def check_backlog(connection: Connection, model: str | None) -> None:
    """Without `model` the file has yet to name one, so any model's room will do; its own is checked later."""
    settings = service().settings
    models = {model} if model else {settings.model, *(served.name for served in leases.served_models(connection))}
    if (rows := min(batches.count_unfinished_rows(connection, name) for name in models)) >= settings.max_backlog_rows:
        raise ApiError(429, backlog_is_full(rows, settings), code="backlog_full")


def _check_can_retry(connection: Connection, batch: Batch) -> None:
    if batch.status == "failed" and not lifecycle.can_retry(batch):
        raise ApiError(409, "The batch's file was refused. Fix it and create a new batch.", code="batch_failed")
    if batch.status not in ENDED_STATUSES:
        raise ApiError(409, f"The batch is {batch.status}. Retry it once it has ended.", code="batch_not_ended")
    needs_input = lifecycle.can_retry(batch) and lifecycle.needs_input_to_retry(batch)
    if needs_input and batch.input_file_id and files.find(connection, batch.input_file_id) is None:
        raise ApiError(409, "The batch's input file is gone, and a retry needs it.", code="file_not_found")
