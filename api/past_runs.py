"""Shows the data folder's runs as batches. The usual routes answer for one, from the run's own database."""

from collections.abc import Iterator
from contextlib import suppress

from flask import g, request

from promptmill.api.errors import ApiError
from promptmill.api.service import service
from promptmill.api.views import BatchObject, batch_view
from promptmill.batches.run_folders import MustStay, RunFolder
from promptmill.ledger import batches, files, idempotency
from promptmill.ledger.read_only import UNREADABLE
from promptmill.ledger.reading import Span

_NOT_FOUND = {"batch_not_found": "batch_id", "file_not_found": "file_id", "job_not_found": "job_id"}
_BESIDES_READING = ("batches.change_batch", "batches.delete_batch", "datasets.preview_file")


def turn_to_run(error: ApiError) -> bool:
    """Whether a run holds what the request did not find. If so, `service()` is that run's from now on."""
    object_id = (request.view_args or {}).get(_NOT_FOUND.get(error.code or "", ""))
    if not object_id or not (run := service().past_runs.holding(object_id)):
        return False
    is_reading = request.method in ("GET", "HEAD") and request.endpoint != "jobs.stream_job"
    if not (is_reading or request.endpoint in _BESIDES_READING):
        message = f"This belongs to the run {run.folder.id}, which only the command that made it can change."
        raise ApiError(409, message, code="batch_of_run")
    g.service = service().for_run(run)
    return True


def listed_runs(span: Span) -> Iterator[BatchObject]:
    """In the span's order, which is that of their ids. One that cannot be read is left out."""
    own = service()
    for run in own.past_runs.all()[:: -1 if span.ascending else 1]:
        if span.after_id and (run.batch_id <= span.after_id if span.ascending else run.batch_id >= span.after_id):
            continue
        g.service, found = own.for_run(run), None
        with suppress(*UNREADABLE), run.database.read() as connection:
            found = (batch := batches.find(connection, run.batch_id)) and batch_view(connection, batch)
        g.service = own
        if found:
            yield found


def delete_run(folder: RunFolder) -> None:
    try:
        folder.remove()
    except (MustStay, OSError) as error:
        raise ApiError(409, f"The run {folder.id} cannot be deleted: {error}.", code="batch_of_run") from None


def own_input(file_id: str) -> str:
    """A run's input is copied, once, so that a new batch of it does not depend on the run's folder."""
    database, key = service().database, idempotency.Key(f"copy of {file_id}", "")
    with database.read() as connection:
        if not file_id or files.find(connection, file_id):
            return file_id
        if (copies := idempotency.recall(connection, key)) and files.find(connection, copies[0]):
            return copies[0]
    if not (run := service().past_runs.holding(file_id)):
        return file_id
    with run.database.read() as connection:
        if not (file := files.find(connection, file_id)):
            return file_id
    copy_id = files.store(database, files.read_chunks(run.database, file_id), file.filename, file.purpose)
    with database.write() as connection:
        files.publish(connection, copy_id, None)
        idempotency.remember(connection, key, [copy_id])
    return copy_id
