"""How a pipeline forms, through a torch.distributed store that the head serves.

The head calls the roll until enough stages answer the same call, so one that died while it waited is not counted.
"""

import itertools
import logging
import time
import uuid
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta

from pydantic import BaseModel, ValidationError
from torch.distributed import PrefixStore, Store, TCPStore  # type: ignore[attr-defined]

from promptmill.models.errors import ModelError, first_line
from promptmill.worker.stages.address import Address, listen, route_to
from promptmill.worker.stages.member import Member
from promptmill.worker.stages.ring import SILENCE_S, Ring

_CALL_S = 1.0
_POLL_S = 0.05
_SURPLUS_S = 3 * SILENCE_S  # by then, a head would have noticed that the stage which this one replaces has gone
_TIMEOUT = timedelta(seconds=SILENCE_S)
_NOTICE = "notice"

log = logging.getLogger(__name__)


class Terms(BaseModel):
    """The head's settings that the stages need."""

    most_step_tokens: int
    vocab_size: int


class _Notice(BaseModel):
    call: int
    terms: Terms
    names: dict[str, str] = {}  # of those who answered, by ticket and in the order of their layers
    refusal: str | None = None


class Meeting:
    """The head's side. The stages can reach it from now on, and it must outlive the ring."""

    def __init__(self, address: Address, terms: Terms) -> None:
        self._address = address
        self._terms = terms
        listener = listen(address)  # given only a host name, the store would listen on every interface
        self._own_ip = listener.getsockname()[0]
        self._store = TCPStore(
            self._own_ip, address.port, is_master=True, timeout=_TIMEOUT, master_listen_fd=listener.detach()
        )
        self._post(0)

    def gather(self, head: Member, size: int, require_fit: Callable[[list[Member]], None]) -> tuple[list[Member], Ring]:
        """Waits for as long as it takes. If `require_fit` raises ModelError, so do this and the stages."""
        calls, most_present = itertools.count(1), -1
        while True:
            call = next(calls)
            stages = self._call_roll(call, size - 1)
            if len(stages) < size - 1:
                if len(stages) > most_present:
                    most_present = len(stages)
                    log.info("Waiting on %s for %d of the %d stages", self._address, size - 1 - len(stages), size)
                continue
            members = [head, *sorted(stages, key=lambda stage: (stage.first_layer, stage.end_layer))]
            names = {member.ticket: str(member) for member in members}
            try:
                require_fit(members)
            except ModelError as error:
                self._post(call, names, str(error))
                time.sleep(_CALL_S)  # the store ends with this process
                raise
            self._post(call, names)
            if ring := _connect(self._store, call, self._own_ip, head.ticket, names):
                return members, ring

    def _call_roll(self, call: int, wanted: int) -> list[Member]:
        key, deadline = _answers_key(call), time.monotonic() + _CALL_S
        self._store.set(key, "")
        self._post(call)
        while len(answers := self._store.get(key).splitlines()) < wanted and time.monotonic() < deadline:
            time.sleep(_POLL_S)
        self._store.delete_key(key)
        try:
            return [Member.model_validate_json(answer) for answer in answers[:wanted]]
        except ValidationError:
            raise ModelError("A stage runs another version of Promptmill. Give all stages the head's.") from None

    def _post(self, call: int, names: dict[str, str] | None = None, refusal: str | None = None) -> None:
        notice = _Notice(call=call, terms=self._terms, names=names or {}, refusal=refusal)
        self._store.set(_NOTICE, notice.model_dump_json())


def join(address: Address, member: Member, while_waiting: Callable[[], None]) -> tuple[Terms, Ring]:
    """A stage's side. Waits for as long as it takes, and raises ModelError if the head refuses."""
    log.info("Joining the head at %s", address)
    logged = set()
    while True:
        while_waiting()
        try:
            own_ip, head_ip = route_to(address, SILENCE_S)
        except OSError as error:
            if (reason := error.strerror or str(error)) not in logged:
                logged.add(reason)
                log.info("Waiting for the head at %s: %s", address, reason)
        else:
            with suppress(RuntimeError):  # the head has gone
                store, ticket = TCPStore(head_ip, address.port, timeout=_TIMEOUT), uuid.uuid4().hex
                notice = _answer_calls(store, member.model_copy(update={"ticket": ticket}), while_waiting)
                if ring := _connect(store, notice.call, own_ip, ticket, notice.names):
                    return notice.terms, ring
        time.sleep(2 * _POLL_S)


def _answer_calls(store: Store, member: Member, while_waiting: Callable[[], None]) -> _Notice:
    answered, called_at = 0, time.monotonic()
    while member.ticket not in (notice := _Notice.model_validate_json(store.get(_NOTICE))).names:
        if not notice.names:
            called_at = time.monotonic()
            if notice.call != answered:
                answered = notice.call
                store.append(_answers_key(answered), member.model_dump_json() + "\n")  # type: ignore[attr-defined]
        elif time.monotonic() - called_at > _SURPLUS_S:
            others = ", ".join(notice.names.values())
            raise ModelError(f"The pipeline has all of its stages without this one: {others}. See PROMPTMILL_STAGES.")
        time.sleep(_POLL_S)
        while_waiting()
    if notice.refusal:
        raise ModelError(notice.refusal)
    return notice


def _connect(store: Store, call: int, own_ip: str, ticket: str, names: dict[str, str]) -> Ring | None:
    try:
        return Ring(PrefixStore(f"ring/{call}", store), own_ip, list(names).index(ticket), list(names.values()))
    except RuntimeError as error:
        log.warning("The stages could not connect; each must reach the others on any port: %s", first_line(error))
        return None


def _answers_key(call: int) -> str:
    return f"answers/{call}"
