"""Keep reviews, with the rows that they offer and a person's answers."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_NUMBER = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "reviews",
        sa.Column("number", _NUMBER, primary_key=True),
        sa.Column("id", sa.Text(), nullable=False, unique=True),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("name", "input_file_id", "dataset")),
        sa.Column("created_at", sa.Double(), nullable=False),
        sa.Column("revision", sa.BigInteger(), nullable=False, server_default="0"),
        *(sa.Column(name, sa.BigInteger()) for name in ("studied_revision", "table_rows")),
        sa.Column("is_used_up", sa.Boolean(), nullable=False, server_default="0"),
        *(sa.Column(name, sa.Text()) for name in ("figures", "warnings", "problem", "vectors_batch_id", "batch_id")),
    )
    op.create_table(
        "review_rows",
        sa.Column("number", _NUMBER, primary_key=True),
        sa.Column("review_id", sa.Text(), sa.ForeignKey("reviews.id"), nullable=False),
        *(sa.Column(name, sa.Text(), nullable=False) for name in ("key", "drawn")),
        sa.Column("label", sa.Text()),
        sa.Column("answered_revision", sa.BigInteger()),
        *(sa.Column(name, sa.Text()) for name in ("suggestions", "text", "cells")),
    )
    op.create_index("review_rows_by_key", "review_rows", ["review_id", "key"], unique=True)
    op.create_index("review_rows_by_answer", "review_rows", ["review_id", "answered_revision", "label"])
