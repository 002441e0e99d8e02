"""Run folders, as the first release left them."""

import sqlite3
from contextlib import closing

from tests.harness.paths import ROOT

DUMPS = {path.parent.name: path for path in sorted(ROOT.glob("tests/release/stored/runs/0.1.0/*/*.sql"))}


def stored_run(data_dir, kind):
    """It was killed half-way. `kind` is dataset, target or openai."""
    folder = data_dir / "runs" / DUMPS[kind].stem
    folder.mkdir(parents=True)
    with closing(sqlite3.connect(folder / "promptmill.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript(DUMPS[kind].read_text())
    return folder


def damaged_run(data_dir, run_id="dead" * 4, content=b"no database" * 1000):
    folder = data_dir / "runs" / run_id
    folder.mkdir(parents=True)
    (folder / "promptmill.db").write_bytes(content)
    return folder


def change(folder, statement):
    with closing(sqlite3.connect(folder / "promptmill.db")) as connection, connection:
        connection.execute(statement)
