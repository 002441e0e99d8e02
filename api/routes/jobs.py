"""/v1/jobs: submit, list, poll, stream, cancel and delete."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing

from flask import Blueprint, Response, request
from pydantic import Field

from promptmill.api import submission
from promptmill.api.connections import event_stream, large_event, server_event
from promptmill.api.errors import ApiError, not_found
from promptmill.api.paging import Deleted, Page, Paging, page
from promptmill.api.routing import Waiting, route
from promptmill.api.service import service
from promptmill.api.views import JobObject, JobStatus, job_view
from promptmill.core.live_text import Token
from promptmill.core.records import Job
from promptmill.core.requests import JobRequest
from promptmill.ledger import jobs
from promptmill.queueing.follower import Done, Idle
from promptmill.queueing.transcript import Reset

routes = Blueprint("jobs", __name__)


class JobsQuery(Paging):
    status: JobStatus | None = Field(None, description="Only jobs with this status.")


@route(routes, "POST", "/v1/jobs", body=JobRequest, reply=JobObject, status=202, idempotent=True)
def submit_job(body: JobRequest) -> JobObject:
    """Queue a prompt."""
    return job_view(_job(submission.submit([body])[0]))


@route(routes, "GET", "/v1/jobs", query=JobsQuery, reply=Page[JobObject])
def list_jobs(query: JobsQuery) -> Page[JobObject]:
    """List the jobs outside batches."""
    states = ("pending", "sent") if query.status == "queued" else (query.status,) if query.status else ()
    with service().database.read() as connection:
        found, is_cut = jobs.listed(connection, query.span, states)
    return page(map(job_view, found), query, is_cut)


@route(routes, "GET", "/v1/jobs/<job_id>", query=Waiting, reply=JobObject)
def get_job(job_id: str, query: Waiting) -> JobObject:
    """Get a job, or wait for it to end."""
    job = _job(job_id)
    if query.wait and job.finished_at is None:
        with service().slots.hold():
            job = submission.wait_for_end(job_id, query.wait) or _job(job_id)
    return job_view(job)


@route(routes, "GET", "/v1/jobs/<job_id>/stream", reply="text/event-stream")
def stream_job(job_id: str) -> Response:
    """Follow a job's text, from the start or from Last-Event-ID."""
    with service().database.read() as connection:
        if jobs.latest_attempt(connection, job_id) is None:
            raise not_found("job", job_id)
    with ExitStack() as held:
        held.enter_context(service().slots.hold())
        events = held.enter_context(closing(service().follower.follow(job_id, request.headers.get("Last-Event-ID"))))
        return event_stream(_server_events(job_id, events), held)


@route(routes, "POST", "/v1/jobs/<job_id>/cancel", reply=JobObject)
def cancel_job(job_id: str) -> JobObject:
    """Stop a job and keep its text so far."""
    if (job := _job(job_id)).finished_at is None:
        submission.cancel(service(), [job_id])
        job = submission.wait_for_end(job_id, submission.CANCEL_WAIT_S) or _job(job_id)
    return job_view(job)


@route(routes, "DELETE", "/v1/jobs/<job_id>", reply=Deleted)
def delete_job(job_id: str) -> Deleted:
    """Delete a job, stopping it if it has not ended."""
    if batch_id := _job(job_id).batch_id:
        raise ApiError(409, f"This job is a row of {batch_id}, and is deleted with that batch.", code="job_in_batch")
    submission.delete(service(), job_id)
    return {"id": job_id, "object": "job", "deleted": True}


def _job(job_id: str) -> Job:
    with service().database.read() as connection:
        job = jobs.find(connection, job_id)
    if job is None:
        raise not_found("job", job_id)
    return job


def _server_events(job_id: str, events: Iterable[Token | Reset | Idle | Done]) -> Iterator[str]:
    for event in events:
        match event:
            case Token():
                extras = {"reasoning": event.reasoning, "logprobs": event.logprobs, "tool_calls": event.tool_calls}
                given = {name: extra for name, extra in extras.items() if extra}
                yield from large_event({"index": event.choice, "text": event.text, **given}, "token", event.event_id)
            case Reset():
                yield server_event({}, "reset", event.event_id)
            case Idle():
                yield ""
            case Done(job=None):
                yield server_event(not_found("job", job_id).body, "error")
            case Done(job=job) if job:
                yield from large_event(job_view(job), "done")
