"""Accepting jobs, for /v1/jobs and the completion routes alike."""

import hashlib
import json
import logging
from typing import Any

from flask import request
from sqlalchemy import Connection, func, select

from promptmill.api.bodies import json_body
from promptmill.api.errors import ApiError, over_limit
from promptmill.api.service import Service, service
from promptmill.jobs.core.limits import check_limits
from promptmill.jobs.core.requests import JobRequest
from promptmill.jobs.ledger import idempotency, transitions
from promptmill.jobs.ledger.idempotency import Key
from promptmill.jobs.ledger.tables import jobs

log = logging.getLogger(__name__)

_BACKLOG = select(func.count()).where(jobs.c.batch_id.is_(None), jobs.c.finished_at.is_(None))


def idempotency_key(content: Any) -> Key | None:
    """This request's key, if it has one. `content` is what a repeat must match."""
    if not (name := request.headers.get("Idempotency-Key")):
        return None
    return Key(_digest([request.path, name]), _digest(content))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def unfinished_jobs(connection: Connection) -> int:
    return connection.execute(_BACKLOG).scalar_one()


def submit(requests: list[JobRequest]) -> list[str]:
    """Commits all of the jobs or none, then publishes them. They differ only in their prompts."""
    api = service()
    check_limits(requests[0], api.settings)
    model = api.known_model(requests[0].model)
    key = idempotency_key(json_body())
    with api.database.write() as connection:
        job_ids = idempotency.recall(connection, key)
        if job_ids and connection.scalar(select(func.count()).where(jobs.c.id.in_(job_ids))) == len(job_ids):
            return job_ids
        if unfinished_jobs(connection) + len(requests) > api.settings.max_backlog:
            message = over_limit("Too many jobs would be waiting", api.settings.max_backlog, "max_backlog")
            raise ApiError(429, f"{message} Try again later, or send them as a batch.", code="backlog_full")
        job_ids = [transitions.add_job(connection, job, model) for job in requests]
        idempotency.remember(connection, key, job_ids)
    api.dispatcher.announce(model, job_ids)
    log.debug("Accepted %s", " ".join(job_ids))
    return job_ids


def cancel(api: Service, job_ids: list[str]) -> None:
    with api.database.write() as connection:
        for job_id in job_ids:
            transitions.cancel(connection, job_id)
    for job_id in job_ids:
        api.feed.subscriptions.notify(job_id)
