"""Routes for datasets: a preview of an uploaded file, and a batch's export and manifest."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import replace
from io import BytesIO
from typing import Annotated, Any, Literal

from flask import Blueprint, Response, send_file
from pydantic import Field

from promptmill.api.errors import ApiError
from promptmill.api.labels import Labels, not_labelled
from promptmill.api.routes.batches import looks, read_batch, visible_batch
from promptmill.api.routes.files import visible_file
from promptmill.api.routing import Query, route
from promptmill.api.service import service
from promptmill.api.views import BatchObject, batch_view
from promptmill.batches import lifecycle
from promptmill.batches.export import Export, ExportOptions
from promptmill.batches.kinds.base import BatchKind
from promptmill.batches.kinds.recipe.learned import learner_bytes, review_rows
from promptmill.batches.kinds.registry import kind_of
from promptmill.batches.manifest import Manifest
from promptmill.batches.report.page import report_page
from promptmill.core.fields import FilledText, Strict, Text
from promptmill.core.records import ENDED_STATUSES, Batch
from promptmill.files.records import InputError, column_key
from promptmill.files.writer import FileFormat, json_line, write_rows
from promptmill.ledger import files
from promptmill.pipeline.card import dataset_card
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.features import features_of
from promptmill.pipeline.labels.spec import CalibrationSpec
from promptmill.pipeline.learning.learner_file import ENDING
from promptmill.pipeline.learning.review_file import OWN_COLUMNS
from promptmill.pipeline.preview import Preview, preview
from promptmill.pipeline.steps.base import Name
from promptmill.pipeline.templates.columns import no_such_column

routes = Blueprint("datasets", __name__)

_REWRITE_WAIT_S = 600
_BYTES = "application/octet-stream"
MEDIA_TYPES: dict[FileFormat, str] = {
    "jsonl": "application/x-ndjson",
    "json": "application/json",
    "csv": "text/csv",
    "tsv": "text/tab-separated-values",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "parquet": "application/vnd.apache.parquet",
}


class PreviewRequest(Strict):
    dataset: DatasetSpec = Field(default_factory=DatasetSpec, description="How to read the file and make its prompts.")
    rows: int = Field(5, ge=1, le=50, description="How many rows to show.")


class FlawsQuery(Query):
    drop_cut_off: bool = Field(False, description="Move every row with a flawed answer to the rejected ones.")
    keep_cut_off: bool = Field(False, description="Keep such rows in conversations, where no column marks them.")
    of_chat: bool = Field(False, description="Count as rejected the rows that `rows=chat` leaves out.")

    def options(self) -> ExportOptions:
        if self.drop_cut_off and self.keep_cut_off:
            raise ApiError(400, "Give `drop_cut_off` or `keep_cut_off`, not both.", param="keep_cut_off")
        return ExportOptions(self.of_chat, self.drop_cut_off, self.keep_cut_off)


class StepQuery(Query):
    step: Annotated[FilledText, Field(max_length=300)] | None = Field(
        None, description="A step that learns. Default: the last."
    )


class ReviewQuery(StepQuery):
    format: FileFormat = Field("csv", description="Of the file.")


class ReportQuery(FlawsQuery):
    by: Name | None = Field(None, description="A column. Each of its values gets means with their margins.")


class ExportQuery(FlawsQuery):
    format: FileFormat = Field("jsonl", description="Of the file.")
    rows: Literal["dataset", "chat", "rejected"] = Field(
        "dataset", description="`chat` gives conversations for fine-tuning; `rejected` the unusable rows, with reasons."
    )
    schema_columns: bool = Field(False, description="Add a column for each field of a JSON answer.")
    base64_vectors: bool = Field(False, description="Give each vector as Base64 of its little-endian float32.")
    input_rows: Name | None = Field(None, description="A column to add, with each row's place in the input.")
    split: Text | None = Field(None, description="Only the rows with this value of the recipe's `output.split_by`.")

    def options(self) -> ExportOptions:
        is_chat = self.rows == "chat" or (self.of_chat and self.rows == "rejected")
        return replace(
            super().options(),
            chat=is_chat,
            flat=self.format not in ("jsonl", "json"),
            base64_vectors=self.base64_vectors,
            schema_columns=self.schema_columns,
            input_rows=self.input_rows,
            split=self.split,
        )


class CardQuery(FlawsQuery):
    output: Text = Field(
        "data.jsonl",
        pattern=r"^[^/]*[^/.][^/]*$",
        max_length=255,
        description="With `split_by`, the name that the files' names come from: data.train.jsonl and so on.",
    )
    format: FileFormat = Field("jsonl", description="Of those files.")


@route(routes, "POST", "/v1/files/<file_id>/preview", body=PreviewRequest, reply=Preview)
def preview_file(file_id: str, body: PreviewRequest) -> Preview:
    """Show a file's columns and its first prompts."""
    database = service().database
    with database.read() as connection:
        file = visible_file(connection, file_id)
    with files.spooled(database, file_id) as path:
        return preview(path, file.filename, body.dataset, body.rows)


@route(routes, "GET", "/v1/batches/<batch_id>/export", query=ExportQuery, reply=tuple(MEDIA_TYPES.values()))
def export_batch(batch_id: str, query: ExportQuery) -> Response:
    """Download the rows that have ended, in input order."""
    kind = _kind(batch_id)
    # Written out before the reply begins, so that a failure is an error and never a short file.
    spool = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        with ExitStack() as stack:
            export = kind.export(service().database, query.options())
            source = export.typed_input(stack) if query.format == "parquet" and query.rows != "chat" else None
            columns = ["messages"] if query.rows == "chat" else export.columns
            if (query.format, query.rows) == ("jsonl", "dataset"):
                spool.writelines(map(json_line, export.dataset_lines()))
            else:
                write_rows(spool, query.format, _rows(export, query), columns, source)
    except InputError as error:
        spool.close()
        raise _cannot_export(error) from None
    size_bytes = spool.tell()
    spool.seek(0)
    name = f"{export.batch.id}{'' if query.rows == 'dataset' else '.' + query.rows}.{query.format}"
    response = send_file(spool, MEDIA_TYPES[query.format], as_attachment=True, download_name=name)
    response.content_length = size_bytes
    return response


@route(routes, "GET", "/v1/batches/<batch_id>/manifest", query=FlawsQuery, reply=Manifest)
def batch_manifest(batch_id: str, query: FlawsQuery) -> Manifest:
    """Describe how a batch's rows were made, with counts and timings."""
    kind, database = _kind(batch_id), service().database
    manifest = kind.manifest(database, query.options())
    # They take a pass over all rows, which a card or a report does without.
    if kind.batch.status == "completed" and (lineages := kind.export(database, query.options()).lineages()):
        manifest["lineages"] = lineages
    return manifest


@route(routes, "GET", "/v1/batches/<batch_id>/card", query=CardQuery, reply=("text/markdown",))
def batch_card(batch_id: str, query: CardQuery) -> Response:
    """Get a batch's Hugging Face dataset card."""
    if (recipe := (kind := _kind(batch_id)).batch.recipe) is None:
        raise ApiError(404, "A batch that was made from an OpenAI file has no card.", code="card_not_found")
    manifest, features = kind.manifest(service().database, query.options()), None
    has_own_types = query.format == "parquet" and manifest["input"].get("format") == "parquet"
    if manifest.get("splits") and not (has_own_types and (kind.batch.recipe_state or {})["keeps_input_columns"]):
        export = kind.export(service().database, replace(query.options(), flat=query.format not in ("jsonl", "json")))
        rows = export.conversations() if query.of_chat else export.dataset_rows()
        features = features_of(rows, is_flat=query.format in ("csv", "tsv", "xlsx"))
    return Response(dataset_card(manifest, recipe, query.output, features), mimetype="text/markdown")


@route(routes, "GET", "/v1/batches/<batch_id>/review", query=ReviewQuery, reply=tuple(MEDIA_TYPES.values()))
def download_review(batch_id: str, query: ReviewQuery) -> Response:
    """Download the rows that a learner has chosen for a person to answer."""
    if (rows := review_rows(service().database, _kind(batch_id).batch, query.step)) is None:
        raise ApiError(404, "The batch has chosen no rows to review.", code="review_not_found")
    return review_file(batch_id, query.format, rows)


def review_file(stem: str, file_format: FileFormat, rows: list[dict[str, Any]]) -> Response:
    try:
        write_rows(content := BytesIO(), file_format, rows, () if rows else OWN_COLUMNS)
    except InputError as error:
        raise _cannot_export(error) from None
    content.seek(0)
    return send_file(content, MEDIA_TYPES[file_format], True, f"{stem}.review.{file_format}")


@route(routes, "GET", "/v1/batches/<batch_id>/learner", query=StepQuery, reply=(_BYTES,))
def download_learner(batch_id: str, query: StepQuery) -> Response:
    """Download the learner that a batch has made, as a safetensors file."""
    if (content := learner_bytes(service().database, _kind(batch_id).batch, query.step)) is None:
        raise ApiError(404, "The batch has made no learner.", code="learner_not_found")
    return send_file(BytesIO(content), _BYTES, True, f"{batch_id}.{ENDING}")


@route(routes, "GET", "/v1/batches/<batch_id>/report", query=ReportQuery, reply=("text/html",))
def batch_report(batch_id: str, query: ReportQuery) -> Response:
    """Download a batch's report, with its funnel, charts and sample rows."""
    if (batch := _kind(batch_id).batch).recipe is None:
        raise ApiError(404, "A batch that was made from an OpenAI file has no report.", code="report_not_found")
    response = Response(report_page(service().database, batch, query.options(), query.by), mimetype="text/html")
    response.headers["Content-Disposition"] = f"attachment; filename={batch.id}.report.html"
    return response


@route(routes, "POST", "/v1/batches/<batch_id>/calibration", body=CalibrationSpec, reply=BatchObject)
def set_calibration(batch_id: str, body: CalibrationSpec) -> BatchObject:
    """Replace a labelled dataset's `gold` and `calibrate`. No row runs again."""
    with service().database.write() as connection:
        batch = visible_batch(connection, batch_id)
        old = batch.dataset or {}
        if not Labels(batch).are_weighed:
            raise not_labelled()
        kept = {name: value for name, value in old.items() if name not in CalibrationSpec.model_fields}
        if (new := kept | body.model_dump(exclude_defaults=True)) != old:
            _check_can_recalibrate(batch, body)
            lifecycle.change_dataset(connection, batch, new)
        changed = batch_view(connection, visible_batch(connection, batch_id))
    service().batches_changed()
    return changed


def _check_can_recalibrate(batch: Batch, body: CalibrationSpec) -> None:
    if batch.status in ("finalizing", "cancelling"):
        raise ApiError(409, f"The batch is {batch.status}. Try again once it has ended.", code="batch_is_ending")
    columns = (batch.input_summary or {}).get("columns")
    if body.gold and columns and column_key(body.gold) not in map(column_key, columns):
        raise ApiError(400, f"Invalid `gold`: {no_such_column(body.gold, columns)}", param="gold", code="invalid_value")


def _cannot_export(error: InputError) -> ApiError:
    return ApiError(400, f"Cannot export: {error}.", param="format", code="export_failed")


def _rows(export: Export, query: ExportQuery) -> Iterator[dict[str, Any]]:
    if query.rows == "chat":
        return export.conversations()
    return export.rejected_rows() if query.rows == "rejected" else export.dataset_rows()


def _kind(batch_id: str) -> BatchKind:
    """A batch whose rows are being written anew, after another calibration, is waited for."""
    with closing(looks(_REWRITE_WAIT_S)) as moments:
        for is_last in moments:
            batch = read_batch(batch_id)
            if batch.status in ENDED_STATUSES or not (batch.completed_at or batch.cancelled_at):
                break
            if is_last:
                raise ApiError(409, "Its rows are being written anew. Try again soon.", code="batch_is_ending")
    return kind_of(batch)
