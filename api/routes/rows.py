"""Reading a batch while it runs: its finished rows, their labels, and a summary of them."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any, Literal

from flask import Blueprint
from pydantic import Field
from typing_extensions import TypedDict

from promptmill.api.labels import Labels, not_labelled
from promptmill.api.routes.batches import looks, read_batch, visible_batch
from promptmill.api.routing import Query, Waiting, route
from promptmill.api.service import service
from promptmill.api.views import JobObject, job_view
from promptmill.batches.kinds.base import BatchKind
from promptmill.batches.kinds.registry import kind_of
from promptmill.batches.labelled import LabelledJobs, RowLabel
from promptmill.batches.listing import InputWalk, RankedWalk, Test, Walk, containing
from promptmill.batches.summary import Summary, summary_of
from promptmill.core.outcomes import DecisionOutcome, RequestError, stored_outcome
from promptmill.core.records import ENDED_STATUSES, Batch, BatchJob, EndState
from promptmill.core.validation import shown
from promptmill.ledger import rows
from promptmill.pipeline.checks import VERDICTS
from promptmill.pipeline.labels.accuracy import Confusion
from promptmill.pipeline.labels.report import LabelReport
from promptmill.pipeline.labels.tally import confusion_table

routes = Blueprint("rows", __name__)


class RowsQuery(Waiting):
    after: int | None = Field(
        None,
        ge=0,
        lt=2**63,
        description="The `next_after` of the page before, or a row's `cursor`, in the same `sort`.",
    )
    limit: int = Field(100, ge=1, le=1000, description="Most rows on a page. A page also ends at 4 MiB.")
    sort: Literal["ended", "input", "confidence"] = Field(
        "ended", description="`confidence` puts the least sure labels first, and failed rows last."
    )
    order: Literal["asc", "desc"] = Field("asc", description="Of that `sort`.")
    status: EndState | None = Field(
        None, description="Only rows that ended so. Give at most one of this, `error_code` and `verdict`."
    )
    error_code: str | None = Field(None, description="Only rows that failed with this code.")
    verdict: str | None = Field(None, description="Of a dataset's checks: accepted, or a reason for rejection.")
    search: str | None = Field(
        None,
        max_length=500,
        description="Text in a row's prompt, answer, error or cells. Case, accents and spacing do not matter.",
    )
    label: str | None = Field(None, description="The label that the row was given; beside `known`, the model's own.")
    known: str | None = Field(None, description="The label in the row's `gold` column.")


class RowObject(JobObject):
    cursor: int
    index: int
    custom_id: str
    fields: dict[str, Any] | None
    verdict: str | None
    decision: RowLabel | None


class LabelsQuery(Query):
    step: str | None = Field(None, description="Of a recipe. Default: the last that labels.")


class LabelsReply(LabelReport):
    table: list[Confusion]


class RowsPage(TypedDict):
    object: Literal["list"]
    data: list[RowObject]
    next_after: int
    has_more: bool
    batch_status: str


@route(routes, "GET", "/v1/batches/<batch_id>/rows", query=RowsQuery, reply=RowsPage)
def list_rows(batch_id: str, query: RowsQuery) -> RowsPage:
    """List or search a batch's rows that have ended."""
    database = service().database
    with closing(looks(query.wait)) as moments:
        for is_last in moments:
            batch = read_batch(batch_id)  # first: once it has ended, no row can follow the page
            labels = Labels(batch)
            labelled = labels.jobs() if labels.are_weighed or query.label or query.known else None
            tests = list(_tests(query, batch, labelled))
            page = _walk(query, batch, labels).page(database, query.after, query.limit, tests)
            if page.rows or page.has_more or is_last or batch.status in ENDED_STATUSES:
                break
    kind = kind_of(batch)
    return {
        "object": "list",
        "data": [_row_view(cursor, row, kind, labelled) for cursor, row in page.rows],
        "next_after": page.reached or 0,
        "has_more": page.has_more,
        "batch_status": batch.status,
    }


@route(routes, "GET", "/v1/batches/<batch_id>/labels", query=LabelsQuery, reply=LabelsReply)
def report_labels(batch_id: str, query: LabelsQuery) -> LabelsReply:
    """Count a batch's rows by label, and compare them with the known answers."""
    labels = Labels(batch := read_batch(batch_id))
    if labels.are_weighed:
        survey = labels.survey()
        return {**survey.report, "table": survey.table}
    state = batch.recipe_state or {}
    if not (reports := state.get("reports")):
        raise not_labelled()
    _check_is_among("step", query.step, list(reports))
    report: LabelReport = reports[step := query.step or list(reports)[-1]]
    return {**report, "table": confusion_table(state.get("report_states", {}).get(step))}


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


def _walk(query: RowsQuery, batch: Batch, labels: Labels) -> Walk:
    _check_is_among("verdict", query.verdict, [*VERDICTS, *(batch.tally.verdicts if batch.tally else ())])
    way = (batch.id, query.order == "asc", _filter(query))
    if query.sort == "confidence":
        return RankedWalk(*way, labels.survey().ranking)
    return InputWalk(*way) if query.sort == "input" else Walk(*way)


def _tests(query: RowsQuery, batch: Batch, labelled: LabelledJobs | None) -> Iterator[Test]:
    if labelled and (query.label or query.known):
        _check_is_among("label", query.label, labelled.labels)
        _check_is_among("known", query.known, labelled.labels)
        yield lambda row: _has_labels(labelled.label_of(row), query)
    if query.search:
        contains = containing(query.search, lambda row: row.fields if batch.recipe else row.custom_id)
        yield lambda row: contains(_as_exported(row, labelled.label_of(row)) if labelled else row)


def _has_labels(own: RowLabel | None, query: RowsQuery) -> bool:
    if own is None:
        return False
    return (not query.label or own["guess" if query.known else "label"] == query.label) and (
        not query.known or own["known"] == query.known
    )


def _check_is_among(param: str, value: str | None, known: list[str]) -> None:
    if value and value not in known:
        message = f"`{param}` cannot be {shown(value)}. It is one of {', '.join(dict.fromkeys(known))}."
        raise RequestError(message, param=param, code="invalid_value")


def _as_exported(row: BatchJob, decision: RowLabel | None) -> BatchJob:
    """The stored text is the label before calibration."""
    if decision is None:
        return row
    outcome = row.result_as(DecisionOutcome)
    outcome.choices[0].text = decision["label"]
    return replace(row, outcome=stored_outcome(outcome))


def _row_view(cursor: int, row: BatchJob, kind: BatchKind, labelled: LabelledJobs | None) -> RowObject:
    decision = labelled.label_of(row) if labelled else None
    return {
        **job_view(_as_exported(row, decision)),
        "cursor": cursor,
        "index": row.row_index,
        "custom_id": row.custom_id,
        "fields": kind.input_fields(row),
        "verdict": row.verdict,
        "decision": decision,
    }
