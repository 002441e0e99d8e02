"""Reading a batch while it runs: its finished rows, and a summary of them."""

from contextlib import closing
from typing import Any, Literal

from flask import Blueprint
from pydantic import Field
from typing_extensions import TypedDict

from promptmill.api.routes.batches import looks, visible_batch
from promptmill.api.routing import Waiting, route
from promptmill.api.service import service
from promptmill.api.views import JobObject, job_view
from promptmill.jobs.batches.kinds.base import BatchKind
from promptmill.jobs.batches.kinds.registry import kind_of
from promptmill.jobs.batches.selection import VERDICTS
from promptmill.jobs.batches.summary import Summary, summary_of
from promptmill.jobs.core.outcomes import RequestError
from promptmill.jobs.core.records import (
    ENDED_STATUSES,
    Batch,
    EndState,
    Row,
)
from promptmill.jobs.core.validation import shown
from promptmill.jobs.ledger import rows

routes = Blueprint("rows", __name__)


class RowsQuery(Waiting):
    after: int | None = Field(None, ge=0, lt=2**63, description="The `next_after` of the page before.")
    limit: int = Field(100, ge=1, le=1000)
    order: Literal["asc", "desc"] = Field("asc", description="By the time at which the rows ended.")
    status: EndState | None = None
    error_code: str | None = None
    verdict: str | None = Field(None, description="Of a dataset's checks: accepted, or a reason for rejection.")


class RowObject(JobObject):
    cursor: int
    index: int
    custom_id: str
    fields: dict[str, Any] | None
    verdict: str | None


class RowsPage(TypedDict):
    object: Literal["list"]
    data: list[RowObject]
    next_after: int
    has_more: bool
    batch_status: str


@route(routes, "GET", "/v1/batches/<batch_id>/rows", query=RowsQuery, reply=RowsPage)
def list_rows(batch_id: str, query: RowsQuery) -> RowsPage:
    """List a batch's rows in the order in which they ended."""
    only = _filter(query)
    with closing(looks(query.wait)) as moments:
        for is_last in moments:
            with service().database.read() as connection:
                batch = visible_batch(connection, batch_id)  # first: once it has ended, no row can follow the page
                _check_verdict(query.verdict, batch)
                listed, has_more = rows.page_in_finish_order(
                    connection, batch_id, query.after, query.limit, query.order == "asc", only
                )
            if listed or is_last or batch.status in ENDED_STATUSES:
                break
    kind = kind_of(batch)
    return {
        "object": "list",
        "data": [_row_view(row, kind) for row in listed],
        "next_after": listed[-1].finish_seq if listed else query.after or 0,
        "has_more": has_more,
        "batch_status": batch.status,
    }


@route(routes, "GET", "/v1/batches/<batch_id>/summary", reply=Summary)
def summarise_rows(batch_id: str) -> Summary:
    """Group a batch's errors by cause, and give histograms of its lengths and timings."""
    with service().database.read() as connection:
        return summary_of(connection, visible_batch(connection, batch_id))


def _filter(query: RowsQuery) -> rows.Filter | None:
    named: dict[rows.Column, str | None] = {
        "state": query.status,
        "error_code": query.error_code,
        "verdict": query.verdict,
    }
    given = [(column, value) for column, value in named.items() if value]
    if len(given) > 1:  # two together could read every row
        raise RequestError("Give only one of `status`, `error_code` and `verdict`.", code="invalid_value")
    return given[0] if given else None


def _check_verdict(verdict: str | None, batch: Batch) -> None:
    known = dict.fromkeys([*VERDICTS, *(batch.tally.verdicts if batch.tally else ())])
    if verdict and verdict not in known:
        message = f"`verdict` cannot be {shown(verdict)}. It is one of {', '.join(known)}."
        raise RequestError(message, param="verdict", code="invalid_value")


def _row_view(row: Row, kind: BatchKind) -> RowObject:
    return {
        **job_view(row),
        "cursor": row.finish_seq,
        "index": row.row_index,
        "custom_id": row.custom_id,
        "fields": kind.input_fields(row),
        "verdict": row.verdict,
    }
