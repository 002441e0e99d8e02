"""Create the ledger."""

from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _where(condition: str) -> dict[str, Any]:
    return {"sqlite_where": sa.text(condition), "postgresql_where": sa.text(condition)}


def upgrade() -> None:
    op.create_table(
        "batches",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("status", sa.Text(), nullable=False),
        sa.Column("model", sa.Text()),
        sa.Column("commit", sa.Text()),
        sa.Column("precision", sa.Text()),
        sa.Column("endpoint", sa.Text(), nullable=False),
        sa.Column("input_file_id", sa.Text(), nullable=False),
        sa.Column("output_file_id", sa.Text()),
        sa.Column("error_file_id", sa.Text()),
        sa.Column("completion_window", sa.Text(), nullable=False),
        sa.Column("metadata", sa.Text()),
        sa.Column("defaults", sa.Text()),
        sa.Column("dataset", sa.Text()),
        sa.Column("errors", sa.Text()),
        sa.Column("dataset_state", sa.Text()),
        sa.Column("tally", sa.Text()),
        sa.Column("seed", sa.BigInteger()),
        sa.Column("output_expires_s", sa.Integer()),
        sa.Column("file_rows", sa.BigInteger()),
        sa.Column("retry_after_seq", sa.BigInteger()),
        sa.Column("retry_through_seq", sa.BigInteger()),
        sa.Column("deleted", sa.Boolean(), server_default="0", nullable=False),
        sa.Column("keeper_id", sa.Text()),
        sa.Column("keeper_expires_at", sa.Double()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double()),
        sa.Column("in_progress_at", sa.Double()),
        sa.Column("finalizing_at", sa.Double()),
        sa.Column("completed_at", sa.Double()),
        sa.Column("failed_at", sa.Double()),
        sa.Column("expired_at", sa.Double()),
        sa.Column("cancelling_at", sa.Double()),
        sa.Column("cancelled_at", sa.Double()),
        sa.Column("first_sent_at", sa.Double()),
        sa.Column("last_finished_at", sa.Double()),
        sa.Column("turn", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("finish_seq", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("total", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("completed", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("failed", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cancelled", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("prompt_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("cached_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("completion_tokens", sa.BigInteger(), server_default="0", nullable=False),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_index("batches_by_status", "batches", ["status"])
    op.create_table(
        "files",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("filename", sa.Text(), nullable=False),
        sa.Column("purpose", sa.Text(), nullable=False),
        sa.Column("bytes", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("sha256", sa.Text()),
        sa.Column("complete", sa.Boolean(), server_default="0", nullable=False),
        sa.Column("deleted", sa.Boolean(), server_default="0", nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("expires_at", sa.Double()),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_table(
        "idempotency_keys",
        sa.Column("key", sa.Text(), nullable=False),
        sa.Column("request_hash", sa.Text(), nullable=False),
        sa.Column("object_ids", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("key"),
    )
    op.create_index(op.f("ix_idempotency_keys_created_at"), "idempotency_keys", ["created_at"])
    op.create_table(
        "models",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("context_tokens", sa.Integer(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "totals",
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("value", sa.Double(), nullable=False),
        sa.PrimaryKeyConstraint("name"),
    )
    op.create_table(
        "workers",
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("hostname", sa.Text(), nullable=False),
        sa.Column("pid", sa.Integer(), nullable=False),
        sa.Column("cpus", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("commit", sa.Text(), nullable=False),
        sa.Column("precision", sa.Text(), nullable=False),
        sa.Column("kernel", sa.Text(), nullable=False),
        sa.Column("threads", sa.Integer(), nullable=False),
        sa.Column("context_tokens", sa.Integer(), nullable=False),
        sa.Column("max_batch", sa.Integer(), nullable=False),
        sa.Column("notices", sa.Text(), nullable=False),
        sa.Column("load", sa.Text(), nullable=False),
        sa.Column("started_at", sa.Double(), nullable=False),
        sa.Column("lease_expires_at", sa.Double(), nullable=False),
        sa.Column("missed_at", sa.Double()),
        sa.Column("lone_job_id", sa.Text()),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_table(
        "file_chunks",
        sa.Column("file_id", sa.Text(), nullable=False),
        sa.Column("position", sa.Integer(), nullable=False),
        sa.Column("data", sa.LargeBinary(), nullable=False),
        sa.ForeignKeyConstraint(
            ["file_id"],
            ["files.id"],
        ),
        sa.PrimaryKeyConstraint("file_id", "position"),
    )
    op.create_table(
        "jobs",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), nullable=False),
        sa.Column("id", sa.Text(), nullable=False),
        sa.Column("model", sa.Text(), nullable=False),
        sa.Column("state", sa.Text(), nullable=False),
        sa.Column("seed", sa.BigInteger(), nullable=False),
        sa.Column("attempt", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("crashes", sa.BigInteger(), server_default="0", nullable=False),
        sa.Column("rescued", sa.Boolean(), server_default="0", nullable=False),
        sa.Column("cancel_requested", sa.Boolean(), server_default="0", nullable=False),
        sa.Column("queue", sa.Text()),
        sa.Column("message_id", sa.Text()),
        sa.Column("worker_id", sa.Text()),
        sa.Column("commit", sa.Text()),
        sa.Column("precision", sa.Text()),
        sa.Column("kernel", sa.Text()),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("sent_at", sa.Double()),
        sa.Column("started_at", sa.Double()),
        sa.Column("finished_at", sa.Double()),
        sa.Column("batch_id", sa.Text()),
        sa.Column("row_index", sa.BigInteger()),
        sa.Column("finish_seq", sa.BigInteger()),
        sa.Column("verdict", sa.Text()),
        sa.Column("error_code", sa.Text()),
        sa.Column("custom_id", sa.Text()),
        sa.Column("fields", sa.Text()),
        sa.Column("request", sa.Text(), nullable=False),
        sa.Column("outcome", sa.Text()),
        sa.Column("timings", sa.Text()),
        sa.Column("error", sa.Text()),
        sa.CheckConstraint("(state IN ('pending', 'sent', 'running')) = (finished_at IS NULL)", name="ended_has_time"),
        sa.CheckConstraint("state <> 'completed' OR outcome IS NOT NULL", name="completed_has_outcome"),
        sa.CheckConstraint("state <> 'failed' OR error IS NOT NULL", name="failed_has_error"),
        sa.CheckConstraint("state <> 'running' OR worker_id IS NOT NULL", name="running_has_worker"),
        sa.CheckConstraint(
            "state IN ('pending', 'sent', 'running', 'completed', 'failed', 'cancelled')", name="known_state"
        ),
        sa.ForeignKeyConstraint(
            ["batch_id"],
            ["batches.id"],
        ),
        sa.PrimaryKeyConstraint("number"),
        sa.UniqueConstraint("id"),
    )
    op.create_index(
        "jobs_by_end_state", "jobs", ["batch_id", "state", "finish_seq"], **_where("finish_seq IS NOT NULL")
    )
    op.create_index(
        "jobs_by_error", "jobs", ["batch_id", "error_code", "finish_seq"], **_where("error_code IS NOT NULL")
    )
    op.create_index(
        "jobs_by_finish", "jobs", ["batch_id", "finish_seq"], unique=True, **_where("finish_seq IS NOT NULL")
    )
    op.create_index("jobs_by_row", "jobs", ["batch_id", "row_index"], unique=True, **_where("batch_id IS NOT NULL"))
    op.create_index("jobs_by_verdict", "jobs", ["batch_id", "verdict", "finish_seq"], **_where("verdict IS NOT NULL"))
    op.create_index("jobs_pending", "jobs", ["batch_id", "row_index"], **_where("state = 'pending'"))
    op.create_index("jobs_rescued", "jobs", ["number"], **_where("rescued AND finished_at IS NULL"))
    op.create_index("jobs_running", "jobs", ["worker_id"], **_where("state = 'running'"))
    op.create_index("jobs_sent", "jobs", ["sent_at"], **_where("state = 'sent'"))
    op.create_index("jobs_single", "jobs", ["number"], **_where("batch_id IS NULL"))
    op.create_index("jobs_single_by_end", "jobs", ["finished_at"], **_where("batch_id IS NULL"))
