"""The tables as revision 0004 leaves them, read and written a page at a time."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import sqlalchemy as sa

Json = dict[str, Any]

ENDED_ROW = "COALESCE(input_row, 0) AS input_row, first_step, stop_step, reason, line, unwritten"
LEFT_TO_A_WORKER = dict.fromkeys(("kernel", "arithmetic_revision", "context_tokens", "libraries"))  # of a pin

_ROWS_AT_ONCE = 50  # one with log-probabilities, or with a whole document, can take megabytes
_ENDED_STATUSES = ("completed", "failed", "expired", "cancelled")
_JSON_OF_BATCH = ("dataset", "recipe", "recipe_state", "input_summary", "tally", "errors")
_PLAIN_OF_BATCH = ("id", "status", "model", "commit", "precision", "tokenizer", "input_file_id", "total")


@dataclass
class Batch:
    id: str
    status: str
    model: str
    commit: str | None
    precision: str | None
    tokenizer: str | None
    input_file_id: str
    total: int
    dataset: Json | None
    recipe: Json | None
    recipe_state: Json | None
    input_summary: Json | None
    tally: Json | None
    errors: list[Json] | None

    @property
    def has_ended(self) -> bool:
        return self.status in _ENDED_STATUSES

    @property
    def retries(self) -> int:
        return int(self.tally["retries"]) if self.tally else 0

    @property
    def judged(self) -> int:
        return sum(self.tally["verdicts"].values()) if self.tally else 0


class Job(NamedTuple):
    """Of a dataset."""

    row_index: int
    state: str
    seed: int
    verdict: str | None
    line: int
    fields: Json
    request: Json
    outcome: Json
    error: Json | None

    @property
    def choice(self) -> Json:
        choices: list[Json] = self.outcome.get("choices") or [{}]
        return choices[0]


class Storage:
    """Of one batch."""

    def __init__(self, connection: sa.Connection, batch_id: str) -> None:
        self._connection, self._id = connection, batch_id

    def batch(self) -> Batch:
        names = ", ".join(f'"{name}"' for name in _PLAIN_OF_BATCH + _JSON_OF_BATCH)
        found = self.run(f"SELECT {names} FROM batches WHERE id = :batch").one()._asdict()
        return Batch(**found | {name: _decoded(found[name]) for name in _JSON_OF_BATCH})

    def change_batch(self, **columns: Json) -> None:
        changes = ", ".join(f"{name} = :{name}" for name in columns)
        self.run(f"UPDATE batches SET {changes} WHERE id = :batch", **{n: json.dumps(v) for n, v in columns.items()})

    def ended_jobs(self, stop: int, *, logprobs: bool) -> Iterator[Job]:
        """In input order."""
        outcome = "outcome" if logprobs else "COALESCE(brief_outcome, outcome)"
        columns = f"finished_at, state, seed, verdict, custom_id, fields, request, {outcome}, error"
        for index, finished_at, state, seed, verdict, *texts in self.rows("jobs", "row_index", columns, stop):
            if finished_at is not None:
                custom_id, fields, request, found, error = map(_decoded, texts)
                line = int(custom_id.split("-")[1])
                yield Job(index, state, seed, verdict, line, fields or {}, request, found or {}, error)

    def rows(self, table: str, key: str, columns: str, stop: int) -> Iterator[Any]:
        """Those whose `key` is from 0 up to `stop`, in its order. It comes first in each."""
        span = f"batch_id = :batch AND {key} >= :start AND {key} < :stop"
        query = sa.text(f"SELECT {key}, {columns} FROM {table} WHERE {span} ORDER BY {key}")
        for start in range(0, stop, _ROWS_AT_ONCE):
            page = {"batch": self._id, "start": start, "stop": min(stop, start + _ROWS_AT_ONCE)}
            yield from self._connection.execute(query, page).all()

    def insert(self, table: str, rows: Iterable[Json]) -> None:
        for page in pages(rows):
            into = sa.table(table, *map(sa.column, ["batch_id", *page[0]]))
            self._connection.execute(sa.insert(into), [row | {"batch_id": self._id} for row in page])

    def update(self, table: str, key: str, rows: Iterable[Json]) -> None:
        for page in pages(rows):
            changes = ", ".join(f"{name} = :{name}" for name in page[0] if name != key)
            statement = sa.text(f"UPDATE {table} SET {changes} WHERE batch_id = :batch AND {key} = :{key}")
            self._connection.execute(statement, [row | {"batch": self._id} for row in page])

    def remember(self, retries: int, journal: str, values: Iterable[Any]) -> None:
        name = f"{retries}: {journal}"
        self.insert("recipe_blocks", ({"name": name, "data": json.dumps(page)} for page in pages(values)))

    def run(self, statement: str, **parameters: Any) -> sa.CursorResult[Any]:
        return self._connection.execute(sa.text(statement), {"batch": self._id, **parameters})


def cells_of(ended_row: sa.Row[Any]) -> Json:
    cells: Json = json.loads(ended_row.unwritten or "{}") | json.loads(ended_row.line)
    return cells


def pages(items: Iterable[Any]) -> Iterator[list[Any]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, _ROWS_AT_ONCE)), [])


def _decoded(text: str | None) -> Any:
    return None if text is None else json.loads(text)
