"""Accepting jobs, for /v1/jobs and the completion routes alike."""

import hashlib
import json
import logging
import time
from collections.abc import Sequence
from contextlib import closing
from typing import Any

from flask import request

from promptmill.api.bodies import json_body
from promptmill.api.connections import client_check
from promptmill.api.errors import ApiError
from promptmill.api.service import Service, service
from promptmill.core.limits import check_limits, over_limit
from promptmill.core.records import Job, Json
from promptmill.core.requests import Request
from promptmill.ledger import idempotency, jobs, transitions
from promptmill.ledger.idempotency import Key
from promptmill.queueing.follower import Done

CANCEL_WAIT_S = 5

log = logging.getLogger(__name__)


def idempotency_key(content: Any) -> Key | None:
    """This request's key, if it has one. `content` is what a repeat must match."""
    if not (name := request.headers.get("Idempotency-Key")):
        return None
    return Key(_digest([request.path, name]), _digest(content))


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def submit(requests: Sequence[Request], reply_fields: Json | None = None) -> list[str]:
    """Commits all of the jobs or none, then publishes them. They differ only in their prompts."""
    api = service()
    check_limits(requests[0], api.settings)
    model = api.model_for(requests[0].model, requests[0].kind)
    key = idempotency_key(json_body())
    with api.database.write() as connection:
        job_ids = idempotency.recall(connection, key)
        if job_ids and jobs.all_exist(connection, job_ids):
            return job_ids
        room = api.settings.max_backlog - len(requests)
        if jobs.count_unfinished(connection) > room and jobs.count_unfinished(connection, model) > room:
            message = over_limit(
                "Too many jobs would be waiting for this model", api.settings.max_backlog, "max_backlog"
            )
            raise ApiError(429, f"{message} Try again later, or send them as a batch.", code="backlog_full")
        job_ids = [transitions.add_job(connection, job, model, reply_fields) for job in requests]
        idempotency.remember(connection, key, job_ids)
    api.dispatcher.announce(model, job_ids)
    log.debug("Accepted %s", " ".join(job_ids))
    return job_ids


def cancel(api: Service, job_ids: list[str]) -> None:
    with api.database.write() as connection:
        for job_id in job_ids:
            transitions.cancel(connection, job_id)
    for job_id in job_ids:
        api.subscriptions.notify(job_id)


def delete(api: Service, job_id: str) -> None:
    with api.database.write() as connection:
        jobs.remove(connection, job_id)
    api.subscriptions.notify(job_id)


def wait_for_end(job_id: str, wait_s: float) -> Job | None:
    """None if it has not ended by then, or is gone."""
    deadline, check_client = time.monotonic() + wait_s, client_check()
    with closing(service().follower.follow(job_id, text=False)) as events:
        for event in events:
            if isinstance(event, Done):
                return event.job
            if time.monotonic() >= deadline:
                break
            check_client()
    return None
