"""Pin tokenizers, note kernels and troubles, keep outcomes without their log-probabilities, and add recipes."""

import json
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _add_recipes()
    op.add_column("jobs", sa.Column("brief_outcome", sa.Text()))
    op.add_column("batches", sa.Column("tokenizer", sa.Text()))
    op.add_column("batches", sa.Column("kernels", sa.Text()))
    op.add_column("jobs", sa.Column("arithmetic_revision", sa.Integer()))
    op.add_column("batches", sa.Column("arithmetic_revisions", sa.Text()))
    op.add_column("workers", sa.Column("arithmetic_revision", sa.Integer(), nullable=False, server_default="1"))
    op.add_column("batches", sa.Column("trouble", sa.Text()))
    op.add_column("workers", sa.Column("tokenizer", sa.Text(), nullable=False, server_default="unknown"))
    op.add_column("batches", sa.Column("reasoning_tokens", sa.BigInteger(), nullable=False, server_default="0"))
    op.add_column("batches", sa.Column("paused_s", sa.Double(), nullable=False, server_default="0"))
    op.add_column("workers", sa.Column("can_think", sa.Boolean(), nullable=False, server_default="0"))
    op.add_column("workers", sa.Column("thinks_by_default", sa.Boolean(), nullable=False, server_default="0"))
    op.add_column("workers", sa.Column("trouble", sa.Text()))
    # A bulk queue's name now covers the tokenizer, so nobody reads the old queues, and no old worker may pin a batch.
    op.execute("UPDATE jobs SET state = 'pending' WHERE state = 'sent' AND queue IS NOT NULL")
    op.execute("UPDATE workers SET lease_expires_at = 0")
    _note_kernels()


def _note_kernels() -> None:
    connection, kernels = op.get_bind(), defaultdict(list)
    used = "SELECT DISTINCT batch_id, kernel FROM jobs WHERE batch_id IS NOT NULL AND state = 'completed'"
    for batch_id, kernel in connection.execute(sa.text(used)):
        kernels[batch_id].append(kernel)
    for batch_id, names in kernels.items():
        note = sa.text("UPDATE batches SET kernels = :kernels, arithmetic_revisions = '[1]' WHERE id = :id")
        connection.execute(note, {"id": batch_id, "kernels": json.dumps(sorted(names))})


def _add_recipes() -> None:
    op.add_column("batches", sa.Column("recipe", sa.Text()))
    op.add_column("batches", sa.Column("recipe_state", sa.Text()))
    op.add_column("jobs", sa.Column("bound_queue", sa.Text()))
    op.create_table(
        "cells",
        sa.Column("key", sa.Text(), primary_key=True),
        sa.Column("lowest_limit", sa.Integer(), primary_key=True),
        sa.Column("highest_limit", sa.Integer(), primary_key=True),
        sa.Column("value", sa.Text(), nullable=False),
        sa.Column("created_at", sa.Double(), nullable=False, index=True),
    )
    op.create_table(
        "recipe_rows",
        sa.Column("batch_id", sa.Text(), sa.ForeignKey("batches.id"), primary_key=True),
        sa.Column("position", sa.BigInteger(), primary_key=True),
        sa.Column("is_rejected", sa.Boolean(), nullable=False),
        sa.Column("input_row", sa.BigInteger()),
        sa.Column("line", sa.Text(), nullable=False),
        sa.Column("first_step", sa.Integer(), nullable=False),
        sa.Column("stop_step", sa.Integer(), nullable=False),
        sa.Column("unwritten", sa.Text()),
    )
    op.create_table("tokenizers", sa.Column("queue", sa.Text(), primary_key=True), sa.Column("text", sa.Text()))
