"""A cell is one answer of a model. It is known by a hash of all that decides it, so a stored one is never stale."""

import hashlib
import json
from typing import Any, NamedTuple

from promptmill.core.outcomes import Completion, Outcome
from promptmill.core.records import JobError
from promptmill.core.requests import CONSTRAINTS

ANY_LIMIT = 2**31 - 1
_KEY_FORMAT = 2  # raise it when the same key would no longer give the same stored answer


class Cell(NamedTuple):
    model: str
    request: dict[str, Any]  # the fields of a Request
    is_retry: bool = False

    @property
    def max_tokens(self) -> int:
        """A row's own may be anything. No cached answer serves it then, and its job is refused."""
        limit = self.request.get("max_tokens", ANY_LIMIT)
        return limit if type(limit) is int else -1


class Call(Cell):
    """Of a user's function, in place of a model. Its request has `function`, `arguments` and `is_check`."""


class Answer(NamedTuple):
    outcome: Outcome | None  # a cancelled job may have a part of one, beside its error
    error: JobError | None = None
    state: str = "completed"  # of its job
    is_reused: bool = False
    seed: int | None = None  # of its job, if it has one
    returned: Any = None  # by a Call


def draws(request: dict[str, Any]) -> bool:
    """Whether another seed could give another answer."""
    if request.get("questions") and not _thinks(request):
        return False
    return request.get("temperature") != 0 and request.get("top_k") != 1


def cell_key(variant: dict[str, Any], request: dict[str, Any]) -> str:
    """`max_tokens` is left out: see `limits_served`. Nested keys stay in order, as a schema's order shapes answers."""
    idle = ("max_tokens",) if draws(request) or request.get("tools") else ("max_tokens", "seed")  # it names the calls
    deciding = sorted(item for item in request.items() if item[0] not in idle)
    worker = sorted((variant | {"libraries": _used_libraries(variant["libraries"], request)}).items())
    return hashlib.blake2b(json.dumps([_KEY_FORMAT, worker, deciding]).encode(), digest_size=20).hexdigest()


def _used_libraries(versions: dict[str, str], request: dict[str, Any]) -> list[tuple[str, str]]:
    """An upgrade of any other leaves the answer in the cache."""
    idle = [] if any(map(request.get, ("response_format", "regex", "tools"))) else ["llguidance", "jsonschema-rs"]
    idle += [] if request.get("messages") or request.get("as_user_turn") else ["jinja2"]
    return sorted(item for item in versions.items() if item[0] not in idle)


def limits_served(request: dict[str, Any], outcome: Completion) -> tuple[int, int]:
    """The lowest and the highest `max_tokens` that give this same answer."""
    if request.get("questions") and not _thinks(request):
        return 0, ANY_LIMIT
    # Under a constraint, tools or a budget for reasoning, the limit also steers the tokens before it.
    is_steered = any(map(request.get, (*CONSTRAINTS, "tools", "questions"))) or isinstance(request.get("thinking"), int)
    is_steered |= outcome.choices[0].reasoning is not None and request.get("thinking") is None  # by a share of it
    if outcome.choices[0].finish_reason == "stop" and not is_steered:
        return outcome.usage.completion_tokens, ANY_LIMIT
    return (request.get("max_tokens", ANY_LIMIT),) * 2


def _thinks(request: dict[str, Any]) -> bool:
    given = request.get("chat_template_kwargs")  # a row's own may be anything
    switch = isinstance(given, dict) and given.get("enable_thinking")
    return request.get("thinking", "on" if switch else "off") not in ("off", 0)
