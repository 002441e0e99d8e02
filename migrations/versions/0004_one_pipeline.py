"""Make every dataset a recipe, and give recipes their checkpoints."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_RENAMED = {
    "dataset_state": "input_summary",
    "keeper_id": "coordinator_id",
    "keeper_expires_at": "coordinator_expires_at",
    "turn": "served_order",
}


def upgrade() -> None:
    for old, new in _RENAMED.items():
        op.execute(f"ALTER TABLE batches RENAME COLUMN {old} TO {new}")
    op.add_column("batches", sa.Column("keeps_cut_off", sa.Boolean(), nullable=False, server_default="0"))
    for name in ("slot", "cell_key"):
        op.add_column("jobs", sa.Column(name, sa.Text()))
    for name in ("conversation", "reason", "detail", "flaw"):
        op.add_column("recipe_rows", sa.Column(name, sa.Text()))
    for name in ("input_line", "rank"):
        op.add_column("recipe_rows", sa.Column(name, sa.BigInteger()))
    op.add_column("recipe_rows", sa.Column("is_flaw_allowed", sa.Boolean(), nullable=False, server_default="0"))
    op.add_column("recipe_rows", sa.Column("vectors", sa.LargeBinary()))
    op.add_column("cells", sa.Column("data", sa.LargeBinary()))
    op.create_table(
        "recipe_blocks",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("batch_id", sa.Text(), sa.ForeignKey("batches.id"), nullable=False),
        sa.Column("name", sa.Text(), nullable=False),
        sa.Column("data", sa.Text(), nullable=False),
    )
    op.create_index("recipe_blocks_by_name", "recipe_blocks", ["batch_id", "name", "number"])
    op.create_table(
        "recipe_calls",
        sa.Column("number", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("batch_id", sa.Text(), sa.ForeignKey("batches.id"), nullable=False),
        sa.Column("key", sa.Text(), nullable=False),
        *(sa.Column(name, sa.Text()) for name in ("request", "result")),
        sa.Column("created_at", sa.Double(), nullable=False),
    )
    op.create_index("recipe_calls_by_key", "recipe_calls", ["batch_id", "key"], unique=True)
    is_open = sa.text("result IS NULL")
    op.create_index(
        "recipe_calls_open", "recipe_calls", ["batch_id", "number"], sqlite_where=is_open, postgresql_where=is_open
    )
    has_slot = sa.text("slot IS NOT NULL")
    op.create_index(
        "jobs_by_slot", "jobs", ["batch_id", "slot"], unique=True, sqlite_where=has_slot, postgresql_where=has_slot
    )
    if op.get_bind().scalar(sa.text("SELECT 1 FROM batches LIMIT 1")):  # a new database is spared the slow import
        from promptmill.migrations.one_pipeline.batches import convert_batches

        convert_batches(op.get_bind())
