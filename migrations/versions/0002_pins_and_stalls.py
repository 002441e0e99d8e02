"""Pin tokenizers, note kernels and troubles, and keep outcomes without their log-probabilities."""

import json
from collections import defaultdict

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.add_column("jobs", sa.Column("brief_outcome", sa.Text()))
    op.add_column("batches", sa.Column("tokenizer", sa.Text()))
    op.add_column("batches", sa.Column("kernels", sa.Text()))
    op.add_column("batches", sa.Column("trouble", sa.Text()))
    op.add_column("workers", sa.Column("tokenizer", sa.Text(), nullable=False, server_default="unknown"))
    op.add_column("batches", sa.Column("reasoning_tokens", sa.BigInteger(), nullable=False, server_default="0"))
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
        note = sa.text("UPDATE batches SET kernels = :kernels WHERE id = :id")
        connection.execute(note, {"id": batch_id, "kernels": json.dumps(sorted(names))})
