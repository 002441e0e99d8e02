"""/v1/responses. A response is one job, whose `fields` hold what the job's request lacks."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, suppress
from itertools import chain

from flask import Blueprint, Response, jsonify, request
from pydantic import Field

from promptmill.api import submission
from promptmill.api.connections import client_check, event_stream, server_event
from promptmill.api.errors import ApiError, job_failure, not_found
from promptmill.api.paging import Deleted
from promptmill.api.routing import Query, route
from promptmill.api.service import Service, service
from promptmill.core.limits import over_limit
from promptmill.core.live_text import Token
from promptmill.core.records import Job, Json
from promptmill.ledger import jobs
from promptmill.ledger.database import UNAVAILABLE
from promptmill.queueing.follower import Done, Idle
from promptmill.queueing.transcript import Reset
from promptmill.wire.responses.events import ResponseEvents
from promptmill.wire.responses.reply import PREFIX, ResponseObject, own_error, response, status_of
from promptmill.wire.responses.request import ResponseRequest, conversation

routes = Blueprint("responses", __name__)

_REPLY = (ResponseObject, "text/event-stream")
_News = Token | Reset | Idle | Done


class Retrieval(Query):
    stream: bool = Field(False, description="Replay the response's events, and follow them to its end.")
    starting_after: int = Field(-1, ge=-1, description="Leave out the events up to this `sequence_number`.")
    include: str | None = Field(None, alias="include[]", description="Without effect.")
    include_obfuscation: bool | None = Field(None, description="Without effect.")


@route(routes, "POST", "/v1/responses", body=ResponseRequest, reply=_REPLY, idempotent=True)
def create_response(body: ResponseRequest) -> Response:
    """Answer a conversation, while the client waits or in the background."""
    api, fields = service(), body.reply_fields()
    wanted = body.to_job({}, _conversation(body.previous_response_id) if body.previous_response_id else ())
    if body.previous_response_id and len(wanted.model_dump_json().encode()) > (limit := api.settings.max_body_size):
        message = over_limit("With its earlier turns, the request has too many bytes", limit, "max_body_size")
        raise ApiError(400, message, param="previous_response_id", code="limit_exceeded")
    with ExitStack() as held:
        if body.stream or not body.background:
            held.enter_context(api.slots.hold())
        (job_id,) = submission.submit([wanted], fields)
        if not body.store:
            held.callback(_delete_quietly, api, job_id)
        elif not body.background and not request.headers.get("Idempotency-Key"):
            held.callback(_cancel_quietly, api, job_id)
        reply = _answer(job_id, body, fields, held)
        reply.headers["x-request-id"] = job_id
        return reply


@route(routes, "GET", "/v1/responses/<response_id>", query=Retrieval, reply=_REPLY)
def get_response(response_id: str, query: Retrieval) -> Response:
    """Get a response, or its events."""
    job, fields = _stored(response_id)
    if not query.stream:
        return jsonify(response(job, fields))
    with ExitStack() as held:
        held.enter_context(service().slots.hold())
        news = held.enter_context(closing(service().follower.follow(job.id)))
        return event_stream(_server_events(ResponseEvents(job, fields), news, query.starting_after), held)


@route(routes, "POST", "/v1/responses/<response_id>/cancel", reply=ResponseObject)
def cancel_response(response_id: str) -> Json:
    """Stop a response and keep its output so far."""
    job, _ = _stored(response_id)
    if job.finished_at is None:
        submission.cancel(service(), [job.id])
        submission.wait_for_end(job.id, submission.CANCEL_WAIT_S)
    return response(*_stored(response_id))


@route(routes, "DELETE", "/v1/responses/<response_id>", reply=Deleted)
def delete_response(response_id: str) -> Deleted:
    """Delete a response, stopping it if it has not ended."""
    submission.delete(service(), _stored(response_id)[0].id)
    return {"id": response_id, "object": "response", "deleted": True}


def _stored(response_id: str, param: str | None = None) -> tuple[Job, Json]:
    job_id = "job_" + response_id.removeprefix(PREFIX)
    with service().database.read() as connection:
        fields = jobs.reply_fields(connection, job_id) if response_id.startswith(PREFIX) else None
        job = jobs.find(connection, job_id) if fields and fields["store"] else None
    if job is None or fields is None:
        raise not_found("response", response_id, param)
    return job, fields


def _conversation(response_id: str) -> list[Json]:
    job, fields = _stored(response_id, param := "previous_response_id")
    if job.state != "completed":
        message = f"Only a response that has been answered can be continued, and this one is {status_of(job)}."
        raise ApiError(400, message, param=param, code="invalid_value")
    return conversation(job, fields)


def _answer(job_id: str, body: ResponseRequest, fields: Json, held: ExitStack) -> Response:
    with service().database.read() as connection:
        job = _existing(jobs.find(connection, job_id))
    if body.background and not body.stream:
        return jsonify(response(job, fields))
    news: Iterator[_News] = held.enter_context(closing(service().follower.follow(job_id, text=body.stream)))
    if not body.background:  # the headers wait, so that a prompt that is too long is a 400
        check_client = client_check()
        while isinstance(first := next(news), Idle):
            check_client()
        if isinstance(first, Done):
            if (job := _existing(first.job)).error:
                raise job_failure(own_error(job.error))
            if not body.stream:
                return jsonify(response(job, fields))
        news = chain([first], news)
    return event_stream(_server_events(ResponseEvents(job, fields), news), held)


def _existing(job: Job | None) -> Job:
    if job is None:
        raise ApiError(409, "The response was deleted before it finished.", code="job_cancelled")
    return job


def _server_events(events: ResponseEvents, news: Iterable[_News], after: int = -1) -> Iterator[str]:
    def unseen(made: Iterable[Json]) -> Iterator[str]:
        for event in made:
            if event["type"] in ("response.failed", "error"):
                # The text before a failure is not kept, so a replay gets here sooner than the client did.
                event["sequence_number"] = max(event["sequence_number"], after + 1)
            if event["sequence_number"] > after:
                yield server_event(event, event["type"])

    def error(code: str, message: str) -> Iterator[str]:
        return unseen([events.event("error", code=code, message=message, param=None)])

    yield from unseen(events.begin())
    for new in news:
        match new:
            case Idle():
                yield ""
            case Token():
                yield from unseen(events.add(new))
            case Reset():  # OpenAI's protocol cannot take text back
                yield from error("stream_reset", "The text streamed so far was lost with its worker.")
                return
            case Done(job=None):
                yield from error("response_not_found", "The response was deleted.")
            case Done(job=job) if job:
                yield from unseen(events.end(job))


def _cancel_quietly(api: Service, job_id: str) -> None:
    with suppress(*UNAVAILABLE):
        with api.database.read() as connection:
            latest = jobs.latest_attempt(connection, job_id)
        if latest and latest[1] is None:
            submission.cancel(api, [job_id])


def _delete_quietly(api: Service, job_id: str) -> None:
    with suppress(*UNAVAILABLE):
        submission.delete(api, job_id)
