"""/v1/batches: OpenAI's routes, with long polls, retry and delete."""

import time
from collections.abc import Generator
from contextlib import closing
from typing import Any, Literal

from flask import Blueprint
from pydantic import Field
from sqlalchemy import Connection

from promptmill.api.bodies import json_body
from promptmill.api.connections import client_check
from promptmill.api.errors import ApiError, not_found, over_limit
from promptmill.api.paging import Deleted, Page, Paging, page
from promptmill.api.routes.files import MAX_EXPIRY_S
from promptmill.api.routing import Waiting, route
from promptmill.api.service import service
from promptmill.api.submission import idempotency_key
from promptmill.api.views import BatchObject, batch_view
from promptmill.jobs.batches import lifecycle
from promptmill.jobs.batches.lifecycle import Batch
from promptmill.jobs.core.limits import check_limits
from promptmill.jobs.core.outcomes import RequestError
from promptmill.jobs.core.requests import FilledText, Sampling, Seed, Strict
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.jobs.ledger import files, idempotency, tables
from promptmill.jobs.openai.batch_lines import CHAT, Endpoint
from promptmill.jobs.openai.requests import Metadata, Nullable
from promptmill.jobs.queue.follower import IDLE_S
from promptmill.jobs.queue.token_log import BATCHES_TOPIC

routes = Blueprint("batches", __name__)


class ExpiresAfter(Strict):
    anchor: Literal["created_at"] = "created_at"
    seconds: int = Field(ge=1, le=MAX_EXPIRY_S)


class BatchRequest(Nullable):
    input_file_id: str
    endpoint: Endpoint | None = Field(None, description="Required, except with `dataset`.")
    completion_window: str = Field(
        lifecycle.NO_DEADLINE, pattern=lifecycle.WINDOW_PATTERN, description="Such as 24h, 7d, 90m, or none."
    )
    metadata: Metadata | None = None
    output_expires_after: ExpiresAfter | None = None
    model: FilledText | None = Field(None, description="Runs every line on this model, whichever the lines name.")
    seed: Seed | None = Field(None, description="Each line without a seed gets one derived from this.")
    defaults: Sampling | None = Field(None, description="Sampling fields for the lines that do not set them.")
    dataset: DatasetSpec | None = Field(None, description="Makes the prompts from a file of rows, in any format.")


@route(routes, "POST", "/v1/batches", body=BatchRequest, reply=BatchObject, idempotent=True)
def create_batch(body: BatchRequest) -> BatchObject:
    """Start a batch from an uploaded file."""
    api = service()
    columns = _line_columns(body) if body.dataset is None else _dataset_columns(body, body.dataset)
    key = idempotency_key(json_body())
    with api.database.write() as connection:
        if batch_ids := idempotency.recall(connection, key):
            return batch_view(connection, visible_batch(connection, batch_ids[0]))
        if files.get_file(connection, body.input_file_id) is None:
            raise not_found("file", body.input_file_id, "input_file_id")
        _check_backlog(connection)
        batch_id = lifecycle.create(
            connection,
            body.completion_window,
            input_file_id=body.input_file_id,
            metadata=body.metadata,
            output_expires_s=body.output_expires_after and body.output_expires_after.seconds,
            **columns,
        )
        idempotency.remember(connection, key, [batch_id])
        created = batch_view(connection, visible_batch(connection, batch_id))
    api.batches_changed()
    return created


@route(routes, "GET", "/v1/batches", query=Paging, reply=Page[BatchObject])
def list_batches(query: Paging) -> Page[BatchObject]:
    """List batches."""
    with service().database.read() as connection:
        visible = ~tables.batches.c.deleted
        return page(connection, tables.batches, visible, query, lambda batch: batch_view(connection, batch))


@route(routes, "GET", "/v1/batches/<batch_id>", query=Waiting, reply=BatchObject)
def get_batch(batch_id: str, query: Waiting) -> BatchObject:
    """Get a batch, or wait for it to end."""
    with closing(looks(query.wait)) as moments:
        for is_last in moments:
            with service().database.read() as connection:
                batch = visible_batch(connection, batch_id)
            if is_last or batch.status in lifecycle.ENDED:
                break
    with service().database.read() as connection:
        return batch_view(connection, batch)


@route(routes, "POST", "/v1/batches/<batch_id>/cancel", reply=BatchObject)
def cancel_batch(batch_id: str) -> BatchObject:
    """Stop a batch and keep its finished rows. One that is already ending or has ended is left as it is."""
    with service().database.write() as connection:
        batch = visible_batch(connection, batch_id)
        if batch.status in ("validating", "in_progress"):
            lifecycle.cancel(connection, batch)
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
            if lifecycle.has_rows_to_retry(batch):
                _check_backlog(connection)
                lifecycle.retry(connection, batch)
            idempotency.remember(connection, key, [batch_id])
        retried = batch_view(connection, visible_batch(connection, batch_id))
    service().batches_changed()
    service().dispatcher.dispatch()
    return retried


@route(routes, "DELETE", "/v1/batches/<batch_id>", reply=Deleted)
def delete_batch(batch_id: str) -> Deleted:
    """Delete a batch with its rows and result files, stopping it if it has not ended."""
    with service().database.write() as connection:
        lifecycle.delete(connection, visible_batch(connection, batch_id))
    service().batches_changed()
    return {"id": batch_id, "object": "batch", "deleted": True}


def visible_batch(connection: Connection, batch_id: str) -> Batch:
    batch = lifecycle.find(connection, batch_id)
    if batch is None or batch.deleted:
        raise not_found("batch", batch_id)
    return batch


def looks(wait_s: float) -> Generator[bool]:
    """The moments of a long poll at which to look at a batch, each with whether it is the last."""
    yield not wait_s
    deadline, check_client = time.monotonic() + wait_s, client_check()
    with service().slots.hold(), service().feed.subscriptions.listen(BATCHES_TOPIC) as mailbox:
        while True:
            mailbox.take(max(0, min(IDLE_S, deadline - time.monotonic())))
            check_client()
            yield time.monotonic() >= deadline


def _line_columns(body: BatchRequest) -> dict[str, Any]:
    if body.endpoint is None:
        raise RequestError("`endpoint` is required.", param="endpoint", code="missing_required_parameter")
    if body.defaults:
        check_limits(body.defaults, service().settings)
        if body.defaults.seed is not None:
            raise RequestError("Give `seed` beside `defaults`, so that each row gets its own.", param="defaults.seed")
    return {
        "endpoint": body.endpoint,
        "model": body.model and service().known_model(body.model),
        "seed": body.seed,
        "defaults": body.defaults and body.defaults.model_dump(exclude_unset=True, exclude_none=True),
    }


def _dataset_columns(body: BatchRequest, spec: DatasetSpec) -> dict[str, Any]:
    settings = service().settings
    if name := min(body.model_fields_set & {"model", "seed", "defaults"}, default=None):
        raise RequestError(f"With `dataset`, the model and sampling fields go inside it, not in `{name}`.", param=name)
    check_limits(spec, settings)
    if spec.attempts_allowed > settings.max_rows:
        message = over_limit(f"`max_attempts` allows {spec.attempts_allowed:,} rows", settings.max_rows, "max_rows")
        raise RequestError(message, param="dataset.max_attempts", code="limit_exceeded")
    spec = spec.with_seed()
    return {
        "endpoint": body.endpoint or CHAT,
        "model": service().known_model(spec.model),
        "seed": spec.seed,
        "dataset": spec.model_dump(mode="json", exclude_unset=True),
        "tally": {} if spec.selects else None,
    }


def _check_backlog(connection: Connection) -> None:
    limit = service().settings.max_backlog_rows
    if (rows := lifecycle.unfinished_rows(connection)) >= limit:
        raise ApiError(429, over_limit(f"{rows:,} rows are waiting", limit, "max_backlog_rows"), code="backlog_full")


def _check_can_retry(connection: Connection, batch: Batch) -> None:
    if batch.status == "failed":
        raise ApiError(409, "The batch's file was refused. Fix it and create a new batch.", code="batch_failed")
    if batch.status not in lifecycle.ENDED:
        raise ApiError(409, f"The batch is {batch.status}. Retry it once it has ended.", code="batch_not_ended")
    needs_input = lifecycle.has_rows_to_retry(batch) and lifecycle.needs_input_to_retry(batch)
    if needs_input and files.get_file(connection, batch.input_file_id) is None:
        raise ApiError(409, "The batch's input file is gone, and a retry needs it.", code="file_not_found")
