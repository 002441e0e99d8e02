"""What the releases stored, as `make.py` recorded it."""

import json
import lzma
import sqlite3
from contextlib import closing
from functools import cache
from pathlib import Path

from alembic.command import upgrade
from alembic.config import Config
from sqlalchemy import MetaData, insert

from promptmill.ledger.database import Database

FOLDER = Path(__file__).resolve().parent
RELEASES = sorted(path.name.removesuffix(".json.xz") for path in FOLDER.glob("*.json.xz"))


@cache
def sample_of(release):
    return json.loads(lzma.decompress((FOLDER / f"{release}.json.xz").read_bytes()))


def restore_service(release, database_url):
    """Into an empty database of either kind, with that release's schema. Returns the tables."""
    with closing(Database(database_url)) as database, closing(sqlite3.connect(":memory:")) as source:
        if database.is_sqlite:
            _restore_file(Path(database.url.database), sample_of(release)["service"]["sql"])
        else:
            source.executescript(sample_of(release)["service"]["sql"])
            _copy_to_postgres(source, database)
        with database.read() as connection:
            return _tables(connection).tables


def restore_run(release, name, data_dir):
    """With the cells that it cached, unless `data_dir` has a database already. Returns the run's folder."""
    databases = sample_of(release)["runs"][name]["databases"]
    for path, sql in databases.items():
        if not (data_dir / path).exists():
            _restore_file(data_dir / path, sql)
    return next(data_dir / path for path in databases if path.startswith("runs/")).parent


def migrate_to(connection, revision):
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "promptmill:migrations")
    upgrade(config, revision)


def _restore_file(path, sql):
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript(sql)


def _copy_to_postgres(source, database):
    source.row_factory = sqlite3.Row
    with database.write() as connection:
        connection.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        migrate_to(connection, source.execute("SELECT * FROM alembic_version").fetchone()[0])
        for table in _tables(connection).sorted_tables:
            if rows := list(map(dict, source.execute(f"SELECT * FROM {table.name}"))):
                connection.execute(insert(table), rows)
            if "number" in table.c:
                connection.exec_driver_sql(f"SELECT setval('{table.name}_number_seq', max(number)) FROM {table.name}")


def _tables(connection):
    tables = MetaData()
    tables.reflect(connection, only=lambda name, _: name != "alembic_version")
    return tables
