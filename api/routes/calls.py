"""Routes by which a client runs its own functions for a recipe. To the service, their names are only text."""

from contextlib import closing
from typing import Annotated, Any, Literal, cast

from flask import Blueprint
from pydantic import AfterValidator, Field
from typing_extensions import TypedDict

from promptmill.api.routes.batches import looks, visible_batch
from promptmill.api.routing import Waiting, route
from promptmill.api.service import service
from promptmill.core.fields import FilledText, Strict, storable
from promptmill.core.records import ENDED_STATUSES
from promptmill.ledger import recipe_calls

routes = Blueprint("calls", __name__)

MOST_CALLS = 1000


class OpenCall(TypedDict):
    id: str
    function: str
    arguments: list[Any]
    is_check: bool


class OpenCalls(TypedDict):
    object: Literal["list"]
    data: list[OpenCall]


class Result(Strict):
    value: Annotated[Any, AfterValidator(storable)] = None
    error: FilledText | None = Field(None, max_length=2000, description="Why there is no value. It fails the row.")


class Results(Strict):
    results: dict[FilledText, Result] = Field(
        max_length=MOST_CALLS, description="By the id of each call, its `value` or its `error`."
    )


class Received(TypedDict):
    received: int


@route(routes, "GET", "/v1/batches/<batch_id>/calls", query=Waiting, reply=OpenCalls)
def list_calls(batch_id: str, query: Waiting) -> OpenCalls:
    """List the first calls that a recipe waits for, or wait for some."""
    with closing(looks(query.wait)) as moments:
        for is_last in moments:
            with service().database.read() as connection:
                status = visible_batch(connection, batch_id).status
                calls = recipe_calls.first_open(connection, batch_id, MOST_CALLS) if status == "in_progress" else []
            if calls or is_last or status in ENDED_STATUSES:
                break
    return {"object": "list", "data": cast(list[OpenCall], calls)}


@route(routes, "POST", "/v1/batches/<batch_id>/calls", body=Results, reply=Received)
def answer_calls(batch_id: str, body: Results) -> Received:
    """Hand in what calls returned. One that is not open is passed over."""
    results = {key: dict(result) for key, result in body.results.items()}
    with service().database.write() as connection:
        recipe_calls.answer(connection, visible_batch(connection, batch_id).id, results)
    service().batches_changed()
    return {"received": len(results)}
