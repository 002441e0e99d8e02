"""/v1/files, as OpenAI's, and /v1/documents."""

import hashlib
import threading
from typing import Any, Literal, cast
from urllib.parse import quote

from flask import Blueprint, Response, request
from pydantic import Field
from typing_extensions import TypedDict
from werkzeug.datastructures import FileStorage
from werkzeug.exceptions import RequestEntityTooLarge

from promptmill.api.errors import ApiError, not_found
from promptmill.api.paging import Deleted, Page, Paging, page
from promptmill.api.routing import Query, route
from promptmill.api.service import service
from promptmill.api.submission import idempotency_key
from promptmill.api.views import FileObject, file_view
from promptmill.core.limits import over_limit
from promptmill.core.records import File
from promptmill.core.validation import validate
from promptmill.files.documents.document import KINDS_IN_WORDS, kind_of, require_converter
from promptmill.files.documents.reader import DocumentReader
from promptmill.files.records import InputError
from promptmill.ledger import files, idempotency
from promptmill.ledger.database import Connection
from promptmill.ledger.idempotency import Key

MAX_FILENAME_CHARS = 1024
_FORM_BYTES = 2**18  # room for the form around the file
_CONVERTERS = threading.Semaphore(2)  # each may take its whole limit of memory

routes = Blueprint("files", __name__)


class Upload(Query):
    file: bytes = Field(description="The content.")
    purpose: Literal["batch", "assistants", "fine-tune", "vision", "user_data", "evals"] = Field(
        description="As OpenAI's. A batch can read a file of any purpose."
    )
    anchor: Literal["created_at"] = Field(
        "created_at", alias="expires_after[anchor]", description="What the expiry counts from."
    )
    seconds: int | None = Field(
        None,
        ge=1,
        le=files.MAX_EXPIRY_S,
        alias="expires_after[seconds]",
        description="Delete the file after this long. Default: keep it.",
    )


class DocumentUpload(Query):
    file: bytes = Field(description="The document.")


class DocumentObject(TypedDict):
    object: Literal["document"]
    text: str
    notices: list[str]


class FilesQuery(Paging):
    limit: int = Field(10_000, ge=1, le=10_000, description="Most files on a page.")
    purpose: str | None = Field(None, description="Only files with this purpose.")


@route(routes, "POST", "/v1/files", form=Upload, reply=FileObject, idempotent=True)
def upload_file() -> FileObject:
    """Upload a file."""
    database = service().database
    upload = _received_file()
    form = validate(Upload, {**request.form, "file": b""})
    filename = (upload.filename or "upload")[-MAX_FILENAME_CHARS:]
    sha256 = hashlib.file_digest(cast(Any, upload.stream), "sha256").hexdigest()
    upload.stream.seek(0)
    key = idempotency_key([sha256, filename, form.purpose, form.seconds])
    with database.read() as connection:
        if earlier := _made_with(connection, key):
            return file_view(earlier)
    file_id = files.store(database, iter(lambda: upload.stream.read(files.CHUNK_BYTES), b""), filename, form.purpose)
    with database.write() as connection:
        if earlier := _made_with(connection, key):  # its twin came while this one was being stored
            files.hide(connection, file_id)
            return file_view(earlier)
        files.publish(connection, file_id, form.seconds)
        idempotency.remember(connection, key, [file_id])
        return file_view(visible_file(connection, file_id))


@route(routes, "GET", "/v1/files", query=FilesQuery, reply=Page[FileObject])
def list_files(query: FilesQuery) -> Page[FileObject]:
    """List files."""
    with service().database.read() as connection:
        return page(map(file_view, files.listed(connection, query.span, query.purpose)), query)


@route(routes, "GET", "/v1/files/<file_id>", reply=FileObject)
def get_file(file_id: str) -> FileObject:
    """Describe a file."""
    with service().database.read() as connection:
        return file_view(visible_file(connection, file_id))


@route(routes, "GET", "/v1/files/<file_id>/content", reply="application/octet-stream")
def download_file(file_id: str) -> Response:
    """Download a file."""
    with service().database.read() as connection:
        file = visible_file(connection, file_id)
    response = Response(files.read_chunks(service().database, file_id), mimetype="application/octet-stream")
    response.content_length = file.bytes
    response.headers["Content-Disposition"] = f"attachment; filename*=UTF-8''{quote(file.filename, safe='')}"
    return response


@route(routes, "DELETE", "/v1/files/<file_id>", reply=Deleted)
def delete_file(file_id: str) -> Deleted:
    """Delete a file. A batch that is using it goes on."""
    with service().database.write() as connection:
        visible_file(connection, file_id)
        files.hide(connection, file_id)
        idempotency.forget(connection, file_id)
    service().coordinator.tidy_soon()
    return {"id": file_id, "object": "file", "deleted": True}


@route(routes, "POST", "/v1/documents", form=DocumentUpload, reply=DocumentObject)
def read_document() -> DocumentObject:
    """Read a PDF, DOCX, HTML or text file, gzipped or not, as Markdown or text."""
    upload = _received_file()
    validate(DocumentUpload, {**request.form, "file": b""})
    name = (upload.filename or "upload")[-MAX_FILENAME_CHARS:]
    if (kind := kind_of(name)) is None:
        message = f"A document is a {KINDS_IN_WORDS} file, and its name says which."
        raise ApiError(400, message, param="file", code="unsupported_file")
    try:
        require_converter(name, kind)
        with _CONVERTERS, DocumentReader(service().settings.cache_dir) as reader:
            document = reader.read(upload.stream, kind)
    except InputError as error:
        raise ApiError(400, error.message, param="file", code=error.code) from None
    return {"object": "document", "text": document.text, "notices": document.notices}


def visible_file(connection: Connection, file_id: str, param: str | None = None) -> File:
    if (file := files.find(connection, file_id)) is None:
        raise not_found("file", file_id, param)
    return file


def _made_with(connection: Connection, key: Key | None) -> File | None:
    file_ids = idempotency.recall(connection, key)
    return files.find(connection, file_ids[0]) if file_ids else None


def _received_file() -> FileStorage:
    """Werkzeug writes the part to a temporary file as it arrives."""
    limit = service().settings.max_file_size
    too_large = ApiError(413, over_limit("The file has too many bytes", limit, "max_file_size"), code="file_too_large")
    request.max_content_length = limit + _FORM_BYTES
    try:
        uploads = request.files.getlist("file")
    except RequestEntityTooLarge:
        if request.content_length is None or request.content_length > limit:
            raise too_large from None
        uploads = []  # a large part without a file name
    if len(uploads) != 1:
        message = "Send a multipart form with one file named `file`, as in `curl -F purpose=batch -F file=@in.jsonl`."
        raise ApiError(400, message, param="file", code="missing_required_parameter")
    if uploads[0].stream.seek(0, 2) > limit:
        raise too_large
    uploads[0].stream.seek(0)
    return uploads[0]
