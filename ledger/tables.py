"""The SQL ledger. Times are Unix seconds. Only `transitions` changes a job's state or a batch's counts."""

from typing import Any

from sqlalchemy import (
    BigInteger,
    Boolean,
    CheckConstraint,
    Column,
    ColumnElement,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    literal_column,
    text,
)

from promptmill.core.records import ENDED_STATES
from promptmill.ledger.columns import Json, JsonTally, SafeText

SCHEMA_REVISION = "0006"

metadata = MetaData()


def _number() -> Column[int]:
    """Order of creation. SQLite numbers rows only for a key declared as INTEGER."""
    return Column("number", BigInteger().with_variant(Integer, "sqlite"), primary_key=True)


def _count(name: str) -> Column[int]:
    return Column(name, BigInteger, nullable=False, server_default="0")


def _each(kind: Any, *names: str, nullable: bool = True) -> list[Column[Any]]:
    return [Column(name, kind, nullable=nullable) for name in names]


def _flag(name: str) -> Column[bool]:
    return Column(name, Boolean, nullable=False, server_default="0")


def _partial_index(name: str, *columns: str, where: str, **options: Any) -> Index:
    return Index(name, *columns, sqlite_where=text(where), postgresql_where=text(where), **options)


jobs = Table(
    "jobs",
    metadata,
    _number(),
    Column("id", SafeText, nullable=False, unique=True),
    *_each(SafeText, "model", "state", nullable=False),
    Column("seed", BigInteger, nullable=False),
    _count("attempt"),  # raised by each claim; an outcome is stored only for the latest
    _count("crashes"),  # workers that died while this job could have been the cause
    _flag("rescued"),  # lost its worker, so it goes ahead of other rows
    _flag("cancel_requested"),
    *_each(SafeText, "queue", "message_id", "worker_id", "commit", "precision", "kernel"),
    Column("arithmetic_revision", Integer),
    Column("bound_queue", SafeText),  # a recipe's cell may go only to this one
    Column("slot", SafeText),  # by which a recipe finds its job again
    Column("cell_key", SafeText),
    Column("created_at", Double, nullable=False),
    *_each(Double, "sent_at", "started_at", "finished_at"),
    Column("batch_id", SafeText, ForeignKey("batches.id")),
    Column("row_index", BigInteger),
    Column("finish_seq", BigInteger),  # 1, 2, ... within the batch, in the order of commits
    Column("verdict", SafeText),  # of a dataset's checks: accepted, surplus, or why the row was rejected
    Column("error_code", SafeText),
    Column("custom_id", Json),  # JSON, so that any string comes back unchanged
    Column("fields", Json),  # the input row's own
    Column("request", Json, nullable=False),
    *_each(Json, "outcome", "timings", "error"),
    Column("brief_outcome", Json),  # without its log-probabilities, if it has any
    Column("vectors", LargeBinary),
    CheckConstraint("state IN ('pending', 'sent', 'running', 'completed', 'failed', 'cancelled')", name="known_state"),
    CheckConstraint("(state IN ('pending', 'sent', 'running')) = (finished_at IS NULL)", name="ended_has_time"),
    CheckConstraint("state <> 'running' OR worker_id IS NOT NULL", name="running_has_worker"),
    CheckConstraint("state <> 'completed' OR outcome IS NOT NULL", name="completed_has_outcome"),
    CheckConstraint("state <> 'failed' OR error IS NOT NULL", name="failed_has_error"),
    _partial_index("jobs_by_row", "batch_id", "row_index", where="batch_id IS NOT NULL", unique=True),
    _partial_index("jobs_by_slot", "batch_id", "slot", where="slot IS NOT NULL", unique=True),
    _partial_index("jobs_by_finish", "batch_id", "finish_seq", where="finish_seq IS NOT NULL", unique=True),
    _partial_index("jobs_pending", "batch_id", "row_index", where="state = 'pending'"),
    _partial_index("jobs_rescued", "number", where="rescued AND finished_at IS NULL"),
    _partial_index("jobs_sent", "sent_at", where="state = 'sent'"),
    _partial_index("jobs_running", "worker_id", where="state = 'running'"),
    _partial_index("jobs_by_end_state", "batch_id", "state", "finish_seq", where="finish_seq IS NOT NULL"),
    _partial_index("jobs_by_error", "batch_id", "error_code", "finish_seq", where="error_code IS NOT NULL"),
    _partial_index("jobs_by_verdict", "batch_id", "verdict", "finish_seq", where="verdict IS NOT NULL"),
    _partial_index("jobs_single", "number", where="batch_id IS NULL"),
    _partial_index("jobs_single_by_end", "finished_at", where="batch_id IS NULL"),
)

batches = Table(
    "batches",
    metadata,
    _number(),
    Column("id", SafeText, nullable=False, unique=True),
    Column("status", SafeText, nullable=False),  # rows are dispatched only while it is in_progress
    Column("promptmill_version", SafeText),  # that created it
    Column("model", SafeText),
    Column("commit", SafeText),  # with the next two, pinned when the first row is dispatched
    *_each(SafeText, "precision", "tokenizer"),
    *_each(Json, "kernels", "arithmetic_revisions"),  # that have completed its rows
    Column("trouble", Json),  # why its coordinator cannot go on
    *_each(SafeText, "endpoint", "input_file_id", nullable=False),
    *_each(SafeText, "output_file_id", "error_file_id"),
    Column("completion_window", SafeText, nullable=False),
    Column("metadata", Json),
    Column("defaults", Json),  # sampling fields for the rows that name none
    *_each(Json, "dataset", "errors", "input_summary"),
    Column("recipe", Json),
    Column("recipe_state", Json),  # the variants that it is pinned to, its accounts and its checkpoint
    Column("tally", JsonTally),
    Column("seed", BigInteger),
    Column("output_expires_s", Integer),
    Column("file_rows", BigInteger),  # what the file holds; `total` counts the rows inserted so far
    Column("retry_after_seq", BigInteger),  # with retry_through_seq, the rows that a retry has yet to look at
    Column("retry_through_seq", BigInteger),
    _flag("deleted"),
    _flag("keeps_cut_off"),
    Column("coordinator_id", SafeText),
    Column("coordinator_expires_at", Double),
    Column("created_at", Double, nullable=False),
    *_each(Double, "expires_at", "in_progress_at", "finalizing_at", "completed_at", "failed_at", "expired_at"),
    *_each(Double, "cancelling_at", "cancelled_at", "first_sent_at", "last_finished_at"),
    Column("paused_s", Double, nullable=False, server_default="0"),  # between the last two, with no row running
    _count("served_order"),  # the batch with the lowest is served next
    *map(_count, ("finish_seq", "total", "completed", "failed", "cancelled", "prompt_tokens", "cached_tokens")),
    *map(_count, ("completion_tokens", "reasoning_tokens")),
    Index("batches_by_status", "status"),
)

files = Table(
    "files",
    metadata,
    _number(),
    Column("id", SafeText, nullable=False, unique=True),
    *_each(SafeText, "filename", "purpose", nullable=False),
    _count("bytes"),
    Column("sha256", SafeText),
    _flag("complete"),  # every chunk is stored
    _flag("deleted"),  # hidden, but kept while a batch needs it
    Column("created_at", Double, nullable=False),
    Column("expires_at", Double),
)

file_chunks = Table(
    "file_chunks",
    metadata,
    Column("file_id", SafeText, ForeignKey("files.id"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("data", LargeBinary, nullable=False),
)

idempotency_keys = Table(
    "idempotency_keys",
    metadata,
    Column("key", SafeText, primary_key=True),
    Column("request_hash", SafeText, nullable=False),
    Column("object_ids", Json, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
)

workers = Table(
    "workers",
    metadata,
    Column("id", SafeText, primary_key=True),
    Column("hostname", SafeText, nullable=False),
    Column("pid", Integer, nullable=False),
    Column("cpus", Json, nullable=False),
    *_each(SafeText, "model", "commit", "precision", "kernel", nullable=False),
    Column("tokenizer", SafeText, nullable=False, server_default="unknown"),
    Column("arithmetic_revision", Integer, nullable=False, server_default="1"),
    Column("libraries", Json, nullable=False, server_default="{}"),
    _flag("can_think"),
    _flag("thinks_by_default"),
    Column("encoder", Json),
    Column("trouble", Json),  # why it cannot take or store work
    *_each(Integer, "threads", "context_tokens", "max_batch", nullable=False),
    *_each(Json, "notices", "load", nullable=False),
    Column("started_at", Double, nullable=False),
    Column("lease_expires_at", Double, nullable=False),  # one lease covers all of the worker's jobs
    Column("missed_at", Double),  # when another process first saw the lease expired
    Column("lone_job_id", SafeText),  # the job that has the engine to itself
)

models = Table(
    "models",
    metadata,
    Column("name", SafeText, primary_key=True),
    Column("context_tokens", Integer, nullable=False),
    Column("encoder", Json),
    Column("created_at", Double, nullable=False),
)

cells = Table(
    "cells",
    metadata,
    Column("key", SafeText, primary_key=True),
    Column("lowest_limit", Integer, primary_key=True),
    Column("highest_limit", Integer, primary_key=True),
    Column("value", Json, nullable=False),
    Column("created_at", Double, nullable=False, index=True),
    Column("data", LargeBinary),
)

recipe_rows = Table(
    "recipe_rows",
    metadata,
    Column("batch_id", SafeText, ForeignKey("batches.id"), primary_key=True),
    Column("position", BigInteger, primary_key=True),
    Column("is_rejected", Boolean, nullable=False),
    Column("input_row", BigInteger),
    Column("line", Text, nullable=False),
    *_each(Integer, "first_step", "stop_step", nullable=False),
    *_each(Text, "unwritten", "conversation"),
    *_each(BigInteger, "input_line", "rank"),
    *_each(Text, "reason", "detail", "flaw", "lineage"),
    _flag("is_flaw_allowed"),
    Column("vectors", LargeBinary),
)

# What a running recipe keeps: its tables of rows, and what its steps remember.
recipe_blocks = Table(
    "recipe_blocks",
    metadata,
    _number(),
    Column("batch_id", SafeText, ForeignKey("batches.id"), nullable=False),
    Column("name", SafeText, nullable=False),
    Column("data", Text, nullable=False),
    Index("recipe_blocks_by_name", "batch_id", "name", "number"),
)

recipe_calls = Table(
    "recipe_calls",
    metadata,
    _number(),
    Column("batch_id", SafeText, ForeignKey("batches.id"), nullable=False),
    Column("key", SafeText, nullable=False),
    *_each(Json, "request", "result"),  # it has one or the other
    Column("created_at", Double, nullable=False),
    Index("recipe_calls_by_key", "batch_id", "key", unique=True),
    _partial_index("recipe_calls_open", "batch_id", "number", where="result IS NULL"),
)

reviews = Table(
    "reviews",
    metadata,
    _number(),
    Column("id", SafeText, nullable=False, unique=True),
    *_each(SafeText, "name", "input_file_id", nullable=False),
    Column("dataset", Json, nullable=False),
    Column("created_at", Double, nullable=False),
    _count("revision"),
    *_each(BigInteger, "studied_revision", "table_rows"),
    _flag("is_used_up"),
    *_each(Json, "figures", "warnings"),
    *_each(SafeText, "problem", "vectors_batch_id", "batch_id"),
)

# The rows that a review has offered, with their answers.
review_rows = Table(
    "review_rows",
    metadata,
    _number(),
    Column("review_id", SafeText, ForeignKey("reviews.id"), nullable=False),
    *_each(SafeText, "key", "drawn", nullable=False),
    Column("label", SafeText),
    Column("answered_revision", BigInteger),
    *_each(Json, "suggestions", "text", "cells"),
    Index("review_rows_by_key", "review_id", "key", unique=True),
    Index("review_rows_by_answer", "review_id", "answered_revision", "label"),
)

tokenizers = Table(
    "tokenizers",
    metadata,
    Column("queue", SafeText, primary_key=True),
    Column("text", Text),  # NULL until a worker has handed it over
)

totals = Table(
    "totals",
    metadata,
    Column("name", SafeText, primary_key=True),
    Column("value", Double, nullable=False),
)


def unindexed(column: Column[str]) -> ColumnElement[str]:
    """For a condition beside a far narrower one. With stale statistics Postgres would walk a million-row index."""
    return column.concat("")


def in_state(state: str) -> ColumnElement[bool]:
    """The state is written into the statement, because a bound value cannot select a partial index."""
    if state not in ("pending", "sent", "running", *ENDED_STATES):
        raise ValueError(f"unknown job state {state!r}")
    return jobs.c.state == literal_column(f"'{state}'")
