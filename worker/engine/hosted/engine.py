"""A provider's model behind a worker. Each job is a coroutine, and a step runs their event loop for a moment."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial
from ipaddress import ip_address
from typing import NamedTuple
from urllib.parse import urlsplit

from promptmill.core.encoder_requests import ScoresRequest, VectorsRequest
from promptmill.core.outcomes import EngineTimings, Outcome, RequestError
from promptmill.core.providers import HOSTED, Provider
from promptmill.core.requests import Request
from promptmill.core.settings import Settings
from promptmill.worker.engine.hosted.allowance import Allowance
from promptmill.worker.engine.hosted.chat import Chat, Writing
from promptmill.worker.engine.hosted.deciding import Decider
from promptmill.worker.engine.hosted.embedding import Embedding
from promptmill.worker.engine.hosted.pace import MOST_AT_ONCE
from promptmill.worker.engine.hosted.sender import Caller, Sender
from promptmill.worker.engine.hosted.server import Server
from promptmill.worker.engine.interface import (
    EngineInfo,
    EngineLoad,
    Event,
    Failed,
    Finished,
    SharedTokenizer,
    Started,
    Task,
)

ASSUMED_CONTEXT_TOKENS = 8192  # for steps that fill a context. Only the provider refuses a prompt as too long.
_STEP_S = 0.01
_ROUGH_TOKEN = r" ?\p{Latin}{1,6}| ?\p{L}| ?\p{N}{1,3}|\s{1,8}|."

log = logging.getLogger(__name__)


class HostedJob(NamedTuple):
    id: str
    interactive: bool
    run: Callable[[Caller], Awaitable[Outcome]]


class HostedEngine:
    def __init__(self, provider: Provider, settings: Settings, allowance: Allowance | None = None) -> None:
        self.info = EngineInfo(
            model=settings.model,
            commit=provider.identity,
            tokenizer=HOSTED,
            precision=HOSTED,
            kernel=HOSTED,
            arithmetic_revision=0,  # no release of ours changes its answers, so none empties its cache
            threads=1,
            context_tokens=ASSUMED_CONTEXT_TOKENS,
            max_batch=MOST_AT_ONCE,
            can_think=False,
            thinks_by_default=False,
            notices=(f"The key of {provider.name} is sent unencrypted, as its URL is http://.",)
            if _exposes_key(provider)
            else (),
        )
        self.bulk_news_every_s = 0.0  # an answer comes whole
        self._sender = Sender(Server(provider), settings.hosted_timeout_s, allowance)
        self.troubles = [self._sender.trouble]
        self._chat = Chat(self._sender, settings.model)
        self._decider = Decider(self._chat)
        self._loop = asyncio.new_event_loop()
        self._running: dict[str, asyncio.Task[None]] = {}
        self._events: list[Event] = []
        self._cancelled: set[str] = set()  # a task may still get a little further
        self._generated_tokens = self._prompt_tokens = self._steps = 0

    @property
    def has_work(self) -> bool:
        return bool(self._running)

    def holds_gil_to_prepare(self, task: Task[Request]) -> bool:
        return False

    def prepare(self, task: Task[Request]) -> HostedJob:
        request, model, job = task.request, self.info.model, partial(HostedJob, task.job_id, task.interactive)
        if isinstance(request, ScoresRequest):
            message = f"{model} is a hosted model, and this needs a local classifier or cross-encoder."
            raise RequestError(message, param="model", code="wrong_model_type")
        if isinstance(request, VectorsRequest):
            return job(Embedding(self._sender, model, request).run)
        if request.questions:
            return job(self._decider.prepare(request))
        return job(Writing(self._chat, request, task.seed).run)

    def add(self, job: HostedJob) -> None:
        if not self._running:
            self._sender.rest()
        self._running[job.id] = task = self._loop.create_task(self._run(job))
        task.add_done_callback(lambda _: self._running.pop(job.id))

    def cancel(self, job_id: str) -> None:
        if task := self._running.get(job_id):
            task.cancel()
            self._cancelled.add(job_id)

    def step(self) -> list[Event]:
        self._sender.let_through()
        self._loop.run_until_complete(asyncio.sleep(_STEP_S))
        self._steps += 1
        events, self._events = [event for event in self._events if event.job_id not in self._cancelled], []
        self._cancelled &= self._running.keys()
        return events

    def load(self) -> EngineLoad:
        return EngineLoad(
            running=self._sender.under_way,
            waiting=max(0, len(self._running) - self._sender.under_way),
            generated_tokens=self._generated_tokens,
            prefilled_tokens=self._prompt_tokens,
            steps=self._steps,
        )

    def idle(self, makes_room: bool = False) -> None:
        """It holds no memory worth giving up."""

    def shared_tokenizer(self) -> SharedTokenizer:
        """The provider's own is not to be had. This one only counts, and for most texts errs high."""
        from tokenizers import Regex, Tokenizer, models, pre_tokenizers

        tokenizer = Tokenizer(models.WordLevel({"?": 0}, unk_token="?"))
        tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_ROUGH_TOKEN), "isolated")
        return SharedTokenizer(tokenizer.to_str(), {})

    def close(self) -> None:
        for task in self._running.values():
            task.cancel()
        while self._running:
            self._loop.run_until_complete(asyncio.sleep(0))
        self._loop.run_until_complete(self._sender.close())
        self._loop.close()

    async def _run(self, job: HostedJob) -> None:
        added_at, caller = time.monotonic(), Caller(job.interactive, lambda: self._events.append(Started(job.id)))
        ending: Event
        try:
            outcome = await job.run(caller)
        except RequestError as error:
            ending = Failed(job.id, error)
        except Exception as error:
            log.exception("%s could not be answered", job.id)
            message = f"The worker could not read the provider's reply ({type(error).__name__})."
            ending = Failed(job.id, RequestError(message, code="internal_error"))
        else:
            sent_at = caller.first_sent_at or added_at
            outcome.timings = EngineTimings(waiting_s=sent_at - added_at, decode_s=time.monotonic() - sent_at)
            self._generated_tokens += outcome.usage.completion_tokens
            self._prompt_tokens += outcome.usage.prompt_tokens
            ending = Finished(job.id, outcome)
        if caller.first_sent_at is None:
            caller.on_first_send()
        self._events.append(ending)


def _exposes_key(provider: Provider) -> bool:
    url = urlsplit(provider.url)
    try:
        is_local = ip_address(url.hostname or "").is_loopback
    except ValueError:
        is_local = url.hostname == "localhost"
    return url.scheme == "http" and not is_local and bool(provider.key())
