"""Gives each stored batch the shape of revision 0004.

Cached cells stay. No new key matches theirs, and `clean` removes them with the others of their age.
"""

import sqlalchemy as sa

from promptmill.migrations.one_pipeline.datasets import convert_dataset
from promptmill.migrations.one_pipeline.recipes import convert_recipe
from promptmill.migrations.one_pipeline.storage import Storage

_GONE_FROM_SUMMARY = ("prefix", "label_columns")


def convert_batches(connection: sa.Connection) -> None:
    connection.execute(sa.text("UPDATE batches SET keeps_cut_off = :keeps"), {"keeps": True})
    for batch_id in connection.scalars(sa.text("SELECT id FROM batches ORDER BY number")).all():
        storage = Storage(connection, batch_id)
        batch = storage.batch()
        old_summary = batch.input_summary or {}
        if old_summary:
            batch.input_summary = {name: own for name, own in old_summary.items() if name not in _GONE_FROM_SUMMARY}
            storage.change_batch(input_summary=batch.input_summary)
        if batch.dataset is not None:
            convert_dataset(storage, batch, old_summary)
        elif batch.recipe is not None:
            convert_recipe(storage, batch)
