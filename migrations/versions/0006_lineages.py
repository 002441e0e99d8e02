"""Keep each row's lineage, by which it can be made again alone."""

import sqlalchemy as sa
from alembic import op

revision = "0006"
down_revision = "0005"


def upgrade() -> None:
    op.add_column("recipe_rows", sa.Column("lineage", sa.Text()))
