"""/v1/chat/completions, /v1/completions and /v1/decisions: jobs that last only as long as their client waits."""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from itertools import chain
from typing import Any

from flask import Blueprint, Response, jsonify, request

from promptmill.api import submission
from promptmill.api.connections import client_check, event_stream, server_event
from promptmill.api.errors import ApiError, job_failure
from promptmill.api.routing import route
from promptmill.api.service import service
from promptmill.core.live_text import Token
from promptmill.core.records import Job
from promptmill.core.requests import Request
from promptmill.ledger import jobs
from promptmill.ledger.database import UNAVAILABLE
from promptmill.queueing.follower import Done, Idle
from promptmill.queueing.transcript import Reset
from promptmill.wire import replies
from promptmill.wire.chunks import ChatChunker, Chunker, TextChunker
from promptmill.wire.decisions import DecisionReply, DecisionRequest, decision, input_param
from promptmill.wire.replies import ChatCompletion, TextCompletion
from promptmill.wire.requests import ChatRequest, CompletionRequest

routes = Blueprint("completions", __name__)

_STREAM = "text/event-stream"


@route(routes, "POST", "/v1/chat/completions", body=ChatRequest, reply=(ChatCompletion, _STREAM), idempotent=True)
def create_chat_completion(body: ChatRequest) -> Response:
    """Answer a conversation."""
    with ExitStack() as held:
        call = _Call(body.to_jobs({}), held)
        if not body.stream:
            return call.reply(lambda ended: replies.chat_completion(ended[0]))
        usage = replies.usage if body.include_usage else None
        return call.stream("chatcmpl-", "chat.completion.chunk", [ChatChunker()], usage)


@route(routes, "POST", "/v1/completions", body=CompletionRequest, reply=(TextCompletion, _STREAM), idempotent=True)
def create_completion(body: CompletionRequest) -> Response:
    """Continue one text, or several."""
    requests, echo = body.to_jobs({}), body.echoing

    def usage(ended: Sequence[Job]) -> replies.Usage:
        return replies.usage(ended, without_answer=echo.without_answer)

    with ExitStack() as held:
        call = _Call(requests, held)
        if not body.stream:
            return call.reply(lambda ended: replies.text_completion(ended, echo))
        chunkers = [TextChunker(job, place, echo) for place, job in enumerate(requests)]
        return call.stream("cmpl-", "text_completion", chunkers, usage if body.include_usage else None)


@route(routes, "POST", "/v1/decisions", body=DecisionRequest, reply=DecisionReply, idempotent=True)
def create_decision(body: DecisionRequest) -> Response:
    """Answer questions about one input, each with the probability of every option."""
    with ExitStack() as held:
        try:
            return _Call([body.to_job({})], held).reply(lambda ended: decision(ended[0], body.reply_fields()))
        except ApiError as error:
            error.param = input_param(error.param)
            raise


def run_to_end(requests: Sequence[Request]) -> list[Job]:
    with ExitStack() as held:
        return _Call(requests, held).wait()


class _Call:
    """Submits the jobs. Those that have not ended when `held` is closed are cancelled."""

    def __init__(self, requests: Sequence[Request], held: ExitStack) -> None:
        self._api, self._held, self._check_client = service(), held, client_check()
        held.enter_context(self._api.slots.hold())
        self._job_ids = submission.submit(requests)
        self._ended: list[Job] = []
        if not request.headers.get("Idempotency-Key"):  # with one, the client can come back for the answer
            held.callback(self._cancel_the_rest)

    def wait(self) -> list[Job]:
        for _ in self._held.enter_context(closing(self._events(text=False))):
            if len(self._ended) < len(self._job_ids):
                self._check_client()
        return self._ended

    def reply(self, make: Callable[[Sequence[Job]], Mapping[str, Any]]) -> Response:
        return self._with_job_id(jsonify(make(self.wait())))

    def stream(
        self, prefix: str, kind: str, chunkers: Sequence[Chunker], usage: Callable[[Sequence[Job]], Any] | None
    ) -> Response:
        """The headers wait for the first event, so that a prompt that is too long is still a 400."""
        with self._api.database.read() as connection:
            first_job = _existing(jobs.find(connection, self._job_ids[0]))
        head = {**replies.head(prefix, first_job), "object": kind, **({"usage": None} if usage else {})}
        events = self._held.enter_context(closing(self._events(text=True)))
        while (first := next(events))[1] is None:
            self._check_client()

        def chunks() -> Iterator[str]:
            try:
                for place, event in chain([first], events):
                    if event is None:
                        yield ""
                    elif isinstance(event, Token):
                        yield "".join(server_event({**head, "choices": [c]}) for c in chunkers[place].add(event))
                    else:
                        head["system_fingerprint"] = replies.fingerprint(event)
                        yield "".join(server_event({**head, "choices": [c]}) for c in chunkers[place].end(event))
            except ApiError as error:
                yield server_event(error.body)
                return
            if usage:
                yield server_event({**head, "choices": [], "usage": usage(self._ended)})
            yield "data: [DONE]\n\n"

        return self._with_job_id(event_stream(chunks(), self._held))

    def _events(self, *, text: bool) -> Generator[tuple[int, Token | Job | None]]:
        """For each prompt in turn: its tokens, None while there are none, then the completed job."""
        for place, job_id in enumerate(self._job_ids):
            with closing(self._api.follower.follow(job_id, text=text)) as events:
                for event in events:
                    if isinstance(event, Done):
                        self._ended.append(_completed(event.job))
                        yield place, event.job
                    elif isinstance(event, Reset):  # OpenAI's protocol cannot take text back
                        message = f"The text streamed so far was lost with its worker. /v1/jobs/{job_id} has the job."
                        raise ApiError(500, message, code="stream_reset")
                    else:
                        yield place, None if isinstance(event, Idle) else event

    def _with_job_id(self, response: Response) -> Response:
        response.headers["x-request-id"] = self._job_ids[0]
        return response

    def _cancel_the_rest(self) -> None:
        if unfinished := self._job_ids[len(self._ended) :]:
            with suppress(*UNAVAILABLE):
                submission.cancel(self._api, unfinished)


def _existing(job: Job | None) -> Job:
    if job is None or job.state == "cancelled":
        raise ApiError(409, "The job was cancelled before it finished.", code="job_cancelled")
    return job


def _completed(job: Job | None) -> Job:
    if (job := _existing(job)).error:
        raise job_failure(job.error)
    return job
