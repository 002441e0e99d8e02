"""An ended batch's output and error files, in input order."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from promptmill.jobs.batches.export import Export
from promptmill.jobs.batches.lifecycle import Batch
from promptmill.jobs.ledger import files
from promptmill.jobs.ledger.columns import to_json
from promptmill.jobs.ledger.database import Database
from promptmill.jobs.openai.batch_lines import output_line


def store_results(database: Database, batch: Batch) -> dict[str, str | None]:
    """The batch's `output_file_id` and `error_file_id`. The files are not published yet."""
    export = Export(database, batch)
    if batch.dataset is None:
        output = _openai_lines(export, batch, completed=True) if batch.completed else ()
        errors = _openai_lines(export, batch, completed=False) if batch.completed < batch.total else ()
    else:
        output = export.dataset_rows(flat=False) if batch.completed else ()
        errors = export.rejected_rows(flat=False) if export.selects or batch.completed < batch.total else ()
    return {
        "output_file_id": _store(database, f"{batch.id}_output.jsonl", output),
        "error_file_id": _store(database, f"{batch.id}_error.jsonl", errors),
    }


def _openai_lines(export: Export, batch: Batch, *, completed: bool) -> Iterator[dict[str, Any]]:
    return (output_line(batch.endpoint, job) for job in export.ended_jobs() if (job.state == "completed") == completed)


def _store(database: Database, filename: str, rows: Iterable[dict[str, Any]]) -> str | None:
    """The JSON is ASCII, because some clients also split lines at U+2028."""
    lines = (f"{to_json(row)}\n".encode() for row in rows)
    first = next(lines, None)
    return None if first is None else files.store(database, chain([first], lines), filename, "batch_output")
