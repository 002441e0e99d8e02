"""`@route` declares a route's types once, for both checking its requests and describing it in /openapi.json."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from flask import Blueprint, request
from pydantic import BaseModel, ConfigDict, Field

from promptmill.api.bodies import json_body
from promptmill.core.validation import validate

View = TypeVar("View", bound=Callable[..., Any])

MAX_WAIT_S = 600


class Query(BaseModel):
    """A query string. Its values are all text, so they are converted; unknown names are still refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Waiting(Query):
    wait: float = Field(0, ge=0, le=MAX_WAIT_S, description="Seconds to wait for a change before answering.")


@dataclass(frozen=True)
class Operation:
    method: str
    body: type[BaseModel] | None
    form: type[BaseModel] | None  # a multipart body, which the view reads itself
    query: type[Query] | None
    replies: tuple[Any, ...]  # a type for JSON, or a media type
    status: int
    public: bool  # needs no key
    idempotent: bool  # takes an Idempotency-Key


def route(
    blueprint: Blueprint,
    method: str,
    path: str,
    *,
    reply: Any,
    body: type[BaseModel] | None = None,
    form: type[BaseModel] | None = None,
    query: type[Query] | None = None,
    status: int = 200,
    public: bool = False,
    idempotent: bool = False,
) -> Callable[[View], View]:
    """The view gets the checked `body` and `query` as arguments. Its docstring is the route's summary."""

    def register(view: View) -> View:
        @functools.wraps(view)
        def checked(**arguments: Any) -> Any:
            if query is not None:
                arguments["query"] = validate(query, request.args.to_dict())
            if body is not None:
                arguments["body"] = getattr(body, "parse", functools.partial(validate, body))(json_body())
            answer = view(**arguments)
            return (answer, status) if isinstance(answer, dict) else answer

        replies = reply if isinstance(reply, tuple) else (reply,)
        vars(checked)["operation"] = Operation(method, body, form, query, replies, status, public, idempotent)
        blueprint.add_url_rule(path, view_func=checked, methods=[method])
        return view

    return register


def operation_of(view: Callable[..., Any] | None) -> Operation | None:
    return getattr(view, "operation", None)
