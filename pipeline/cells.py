"""A cell is one answer of a model. It is known by a hash of all that decides it, so a stored one is never stale."""

import hashlib
import json
from typing import Any, NamedTuple

from promptmill.core.outcomes import Completion
from promptmill.core.requests import CONSTRAINTS

ANY_LIMIT = 2**31 - 1
_KEY_FORMAT = 1  # raise it when the same key would no longer give the same stored answer


class Cell(NamedTuple):
    key: str
    model: str
    stage: int
    is_retry: bool
    request: dict[str, Any]  # the fields of a JobRequest

    @property
    def max_tokens(self) -> int:
        return int(self.request.get("max_tokens", ANY_LIMIT))


class Answer(NamedTuple):
    fields: dict[str, Any]  # a job's one choice, with its token counts; or a failed job's error
    is_reused: bool
    is_error: bool = False


def cell_key(variant: dict[str, Any], request: dict[str, Any]) -> str:
    """`max_tokens` is left out: see `limits_served`. Nested keys stay in order, as a schema's order shapes answers."""
    deciding = sorted((name, value) for name, value in request.items() if name != "max_tokens")
    worker = sorted((variant | {"libraries": _used_libraries(variant.get("libraries") or {}, request)}).items())
    return hashlib.blake2b(json.dumps([_KEY_FORMAT, worker, deciding]).encode(), digest_size=20).hexdigest()


def _used_libraries(versions: dict[str, str], request: dict[str, Any]) -> list[tuple[str, str]]:
    """An upgrade of any other leaves the answer in the cache."""
    idle = [] if any(map(request.get, ("response_format", "regex", "tools"))) else ["llguidance", "jsonschema-rs"]
    idle += [] if request.get("messages") or request.get("as_user_turn") else ["jinja2"]
    return sorted(item for item in versions.items() if item[0] not in idle)


def answer_fields(outcome: Completion) -> dict[str, Any]:
    choice = {name: value for name, value in vars(outcome.choices[0]).items() if value is not None}
    del choice["token_ids"]
    return choice | {
        name: getattr(outcome.usage, name) for name in ("prompt_tokens", "completion_tokens", "truncated_tokens")
    }


def limits_served(request: dict[str, Any], answer: dict[str, Any]) -> tuple[int, int]:
    """The lowest and the highest `max_tokens` that give this same answer."""
    # Under a constraint, tools or a budget for reasoning, the limit also steers the tokens before it.
    is_steered = any(map(request.get, (*CONSTRAINTS, "tools"))) or isinstance(request.get("thinking"), int)
    is_steered |= "reasoning" in answer and request.get("thinking") is None  # its budget is a share of the limit
    if answer["finish_reason"] == "stop" and not is_steered:
        return answer["completion_tokens"], ANY_LIMIT
    return (request.get("max_tokens", ANY_LIMIT),) * 2
