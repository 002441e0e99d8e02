"""Reading a batch while it runs: its finished rows, and a summary of them."""

from contextlib import closing
from typing import Any, Literal

from flask import Blueprint
from pydantic import Field
from sqlalchemy import Select, select
from typing_extensions import TypedDict

from promptmill.api.routes.batches import looks, visible_batch
from promptmill.api.routing import Waiting, route
from promptmill.api.service import service
from promptmill.api.views import JobObject, job_view
from promptmill.jobs.batches import lifecycle
from promptmill.jobs.batches.summary import Summary, summary_of
from promptmill.jobs.core.outcomes import RequestError
from promptmill.jobs.ledger.tables import in_state, jobs
from promptmill.jobs.ledger.transitions import EndState, Job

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
    statement = _statement(batch_id, query)
    with closing(looks(query.wait)) as moments:
        for is_last in moments:
            with service().database.read() as connection:
                batch = visible_batch(connection, batch_id)  # first: once it has ended, no row can follow the page
                found = connection.execute(statement).all()
            if found or is_last or batch.status in lifecycle.ENDED:
                break
    listed = found[: query.limit]
    return {
        "object": "list",
        "data": [_row_view(job, batch.dataset is not None) for job in listed],
        "next_after": listed[-1].finish_seq if listed else query.after or 0,
        "has_more": len(found) > len(listed),
        "batch_status": batch.status,
    }


@route(routes, "GET", "/v1/batches/<batch_id>/summary", reply=Summary)
def summarise_rows(batch_id: str) -> Summary:
    """Group a batch's errors by cause, and give histograms of its lengths and timings."""
    with service().database.read() as connection:
        return summary_of(connection, visible_batch(connection, batch_id))


def _statement(batch_id: str, query: RowsQuery) -> Select[Any]:
    """`finish_seq` is given out in the order of commits, so a row can never turn up behind a cursor."""
    filters = [
        *([in_state(query.status)] if query.status else []),
        *([jobs.c.error_code.is_not(None) & (jobs.c.error_code == query.error_code)] if query.error_code else []),
        *([jobs.c.verdict.is_not(None) & (jobs.c.verdict == query.verdict)] if query.verdict else []),
    ]
    if len(filters) > 1:  # each has an index of its own; two together could read every row
        raise RequestError("Give only one of `status`, `error_code` and `verdict`.", code="invalid_value")
    seq = jobs.c.finish_seq
    if query.order == "asc":
        filters.append(seq > (query.after or 0))
    elif query.after is not None:
        filters.append(seq < query.after)
    statement = select(jobs).where(jobs.c.batch_id == batch_id, seq.is_not(None), *filters)
    return statement.order_by(seq if query.order == "asc" else seq.desc()).limit(query.limit + 1)


def _row_view(job: Job, is_dataset: bool) -> RowObject:
    return {
        **job_view(job),
        "cursor": job.finish_seq,
        "index": job.row_index,
        "custom_id": job.custom_id,
        "fields": job.fields if is_dataset else None,
        "verdict": job.verdict,
    }
