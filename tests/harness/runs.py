"""Run folders, as the first release left them."""

import sqlite3
from contextlib import closing

from tests.release.stored.samples import restore_run


def stored_run(data_dir, kind):
    """It was killed half-way. `kind` is dataset, target or openai."""
    return restore_run("0.1.0", kind, data_dir)


def damaged_run(data_dir, run_id="dead" * 4, content=b"no database" * 1000):
    folder = data_dir / "runs" / run_id
    folder.mkdir(parents=True)
    (folder / "promptmill.db").write_bytes(content)
    return folder


def change(folder, statement):
    with closing(sqlite3.connect(folder / "promptmill.db")) as connection, connection:
        connection.execute(statement)
