"""A batch's ended rows as the rows of a dataset."""

import json
from collections.abc import Iterator
from typing import Any

from sqlalchemy import select

from promptmill.jobs.batches.lifecycle import Batch
from promptmill.jobs.batches.selection import tally_of
from promptmill.jobs.datasets.checks import ACCEPTED
from promptmill.jobs.datasets.patterns import schema_of
from promptmill.jobs.datasets.planning import InputSummary
from promptmill.jobs.datasets.spec import DatasetSpec
from promptmill.jobs.formats.records import column_key
from promptmill.jobs.ledger.database import Database
from promptmill.jobs.ledger.tables import ENDED_STATES, jobs
from promptmill.jobs.ledger.transitions import Job, job_error

_PAGE_ROWS = 500


class Export:
    """Also serves a batch made from an OpenAI file, whose rows have one field of their own: `custom_id`."""

    def __init__(self, database: Database, batch: Batch) -> None:
        self._database = database
        self._batch = batch
        self.spec = DatasetSpec.model_validate(batch.dataset) if batch.dataset is not None else None
        self.selects = bool(self.spec and self.spec.selects)
        summary = InputSummary(**batch.dataset_state) if self.spec and batch.dataset_state else InputSummary("", "")
        self._own_columns = summary.columns if self.spec else ["custom_id"]
        self._prefix = summary.prefix
        self._added = summary.added_fields()

    @property
    def columns(self) -> list[str]:
        return self._own_columns + [self._prefix + name for name in self._added]

    def ended_jobs(self) -> Iterator[Job]:
        """In input order. Of a dataset with checks, only those that have been judged."""
        stop = tally_of(self._batch).judged if self.selects else self._batch.total
        query = select(jobs).where(jobs.c.batch_id == self._batch.id).order_by(jobs.c.row_index)
        for start in range(0, stop, _PAGE_ROWS):
            with self._database.read() as connection:
                page = query.where(jobs.c.row_index.between(start, min(stop, start + _PAGE_ROWS) - 1))
                found = connection.execute(page).all()
            yield from (job for job in found if job.state in ENDED_STATES)

    def rejection(self, job: Job) -> str | None:
        """Why the row is not a usable example."""
        verdict = job.verdict if self.selects else job.state
        return None if verdict in (ACCEPTED, "completed") else str(verdict or job.state)

    def dataset_rows(self, *, flat: bool, schema_columns: bool = False) -> Iterator[dict[str, Any]]:
        """Without checks, a failed row stays in its place. With `flat`, its error is one line of text."""
        schema = schema_of(self.spec) if self.spec else None
        properties = dict.fromkeys((schema or {}).get("properties", ()))
        taken = set(map(column_key, self.columns))
        for job in self.ended_jobs():
            if not (self.selects and self.rejection(job)):
                for row in self._rows(job, flat):
                    if schema_columns:
                        answer = properties | _as_object(row[self._prefix + "output"])
                        row |= {_free_name(name, taken): value for name, value in answer.items()}
                    yield row

    def rejected_rows(self, *, flat: bool) -> Iterator[dict[str, Any]]:
        for job in self.ended_jobs():
            if reason := self.rejection(job):
                name = _free_name(self._prefix + "rejected", set(map(column_key, self._own_columns)))
                yield from (row | {name: reason} for row in self._rows(job, flat))

    def conversations(self) -> Iterator[dict[str, Any]]:
        """The usable rows, in the form that chat fine-tuning takes."""
        for job in self.ended_jobs():
            if not self.rejection(job):
                prompt = job.outcome.get("prompt_text") or job.request.get("prompt")
                asked = job.request.get("messages") or [{"role": "user", "content": prompt}]
                for choice in job.outcome["choices"]:
                    yield {"messages": [*asked, {"role": "assistant", "content": choice["text"]}]}

    def _rows(self, job: Job, flat: bool) -> Iterator[dict[str, Any]]:
        own = job.fields if self.spec else {"custom_id": job.custom_id}
        usage, error = job.outcome["usage"] if job.outcome else {}, error_of(job)
        for choice in job.outcome["choices"] if job.outcome else [{}]:
            added = {
                "output": choice.get("text"),
                "finish_reason": choice.get("finish_reason"),
                "seed": job.seed,
                "prompt_tokens": usage.get("prompt_tokens", 0),
                "completion_tokens": len(choice.get("token_ids", ())),
                "error": f"{error['code']}: {error['message']}" if error and flat else error,
                "closed_early": choice.get("closed_early", False),
                "logprobs": choice.get("logprobs"),
            }
            yield own | {self._prefix + name: added[name] for name in self._added}


def error_of(job: Job) -> dict[str, Any] | None:
    return None if job.state == "completed" else job.error or job_error("The row was cancelled.", "cancelled")


def _as_object(text: str | None) -> dict[str, Any]:
    try:
        value = json.loads(text or "")
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _free_name(name: str, taken: set[str]) -> str:
    while column_key(name) in taken:
        name = f"gen_{name}"
    return name
