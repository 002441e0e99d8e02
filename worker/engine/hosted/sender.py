"""Gets a request answered: it waits for its turn, and tries again where that can help."""

import asyncio
import random
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from promptmill.core.outcomes import RequestError
from promptmill.core.process.troubles import Trouble
from promptmill.core.records import Json
from promptmill.worker.engine.hosted.allowance import Allowance
from promptmill.worker.engine.hosted.faults import Barred, Busy, Mishap, Refusal, Silence, Unfit
from promptmill.worker.engine.hosted.pace import Pace
from promptmill.worker.engine.hosted.server import Server

MOST_TRIES = 6  # a busy server's refusals do not count
MOST_UNFIT_ANSWERS = 3
PATIENCE_S = 300.0  # with a server that takes nothing
_FIRST_RETRY_S = 0.25
_BARRED_S = 1.0  # long enough for a batch to stop. The next request then finds out whether it has been mended.
_BRIEF_S = 1.0  # a shorter run of failures is not worth telling of
_TOKENS_PER_TIMEOUT = 1000

Read = TypeVar("Read")


@dataclass
class Caller:
    """The job that a request is sent for."""

    is_interactive: bool
    on_first_send: Callable[[], None]
    first_sent_at: float | None = None


class Sender:
    def __init__(self, server: Server, timeout_s: float, allowance: Allowance | None) -> None:
        self.trouble = Trouble("provider_busy", "The hosted model is tried again")
        self.under_way = 0
        self._server, self._timeout_s, self._allowance = server, timeout_s, allowance
        self._pace = Pace(slow_s=timeout_s / 2)
        self._line: deque[asyncio.Future[None]] = deque()
        self._latencies_s: deque[float] = deque([0], maxlen=64)
        self._failing: tuple[float, str] | None = None  # since when nothing has been answered, and why
        self._barred: Barred | None = None
        self._barred_until = 0.0

    async def send(self, caller: Caller, route: str, body: Json, read: Callable[[Json], Read]) -> Read:
        """`read` raises Mishap for a reply that makes no sense. This raises only RequestError."""
        mishaps: list[Mishap] = []
        while True:
            await self._turn(caller)
            try:
                return await self._try(route, body, read, mishaps)
            except (Busy, Barred):
                continue
            except Mishap as mishap:
                mishaps.append(mishap)
                if len(mishaps) == MOST_TRIES or sum(isinstance(one, Unfit) for one in mishaps) == MOST_UNFIT_ANSWERS:
                    raise RequestError(f"After {len(mishaps)} tries, {mishap}.", code=mishap.code) from None
                if isinstance(mishap, Unfit) and "seed" in body:
                    body = body | {"seed": body["seed"] ^ len(mishaps)}
            await asyncio.sleep(_FIRST_RETRY_S * 2 ** (len(mishaps) - 1) * random.uniform(0.5, 1))

    def let_through(self) -> None:
        """Gives their turns to the requests that are due. Call it every few milliseconds."""
        now = time.monotonic()
        if self._failing and self._line and not self._barred:
            self._wait_or_give_up(now, *self._failing)
        if self._barred and self.under_way:  # those are paid for, and would be cancelled once their batch stops
            self._barred_until = max(self._barred_until, now + _BARRED_S)
            return
        if now > self._barred_until:
            self._barred = None
        while self._line:
            if self._line[0].cancelled():
                self._line.popleft()
            elif self._barred:
                self._line.popleft().set_exception(RequestError(self._barred.message, code=self._barred.code))
            elif self._pace.may_send(now, self.under_way):
                self.under_way += 1
                self._line.popleft().set_result(None)
            else:
                return

    def rest(self) -> None:
        """Time without work is no part of an outage."""
        self._failing = None

    async def close(self) -> None:
        await self._server.close()

    async def _turn(self, caller: Caller) -> None:
        turn = asyncio.get_running_loop().create_future()
        goes_first = caller.is_interactive or caller.first_sent_at is not None
        self._line.appendleft(turn) if goes_first else self._line.append(turn)
        try:
            await turn
        except asyncio.CancelledError:
            self.under_way -= not (turn.cancelled() or turn.exception())  # its turn had just come
            raise
        if caller.first_sent_at is None:
            caller.first_sent_at = time.monotonic()
            caller.on_first_send()

    async def _try(self, route: str, body: Json, read: Callable[[Json], Read], mishaps: list[Mishap]) -> Read:
        sent_at, timeouts = time.monotonic(), sum(isinstance(one, Silence) for one in mishaps)
        tokens = body.get("max_tokens") or body.get("max_completion_tokens") or 0
        timeout_s = self._timeout_s * max(1, tokens / _TOKENS_PER_TIMEOUT) + 4 * max(self._latencies_s)
        try:
            if self._allowance:
                self._allowance.spend_one()
            found = read(await self._server.ask(route, body, timeout_s * 2**timeouts))
        except Barred as barred:
            self._bar(barred)
            raise
        except Busy as busy:
            self._pace.busy(sent_at, time.monotonic(), busy.retry_after_s)
            self._note_failure(busy)
            raise
        except (Refusal, Unfit):
            self._failing = None
            raise
        except Mishap as mishap:
            self._pace.failed(time.monotonic(), timed_out=isinstance(mishap, Silence), is_retry=bool(mishaps))
            self._note_failure(mishap)
            raise
        finally:
            self.under_way -= 1
        self._failing = None
        self._latencies_s.append(time.monotonic() - sent_at)
        self._pace.answered(sent_at, time.monotonic())
        return found

    def _note_failure(self, fault: Exception) -> None:
        self._failing = (self._failing[0] if self._failing else time.monotonic(), str(fault))

    def _wait_or_give_up(self, now: float, since: float, reason: str) -> None:
        if (resumes_at := self._pace.paused_until) - since > PATIENCE_S and resumes_at > now:
            span = f"it asks for a wait of {resumes_at - now:,.0f} s"
            span = f"nothing has got through for {now - since:.0f} s" if now - since > PATIENCE_S / 2 else span
            self._bar(Barred(f"{reason}, and {span}.", code="provider_unavailable"))
        elif now - since > _BRIEF_S:
            self.trouble.note(reason)

    def _bar(self, barred: Barred) -> None:
        self._barred = barred
        self._barred_until = max(self._barred_until, self._pace.paused_until, time.monotonic() + _BARRED_S)
        self._failing, self._pace = None, Pace(slow_s=self._timeout_s / 2)
