import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from promptmill.jobs.database import Database
from promptmill.jobs.tables import metadata
from promptmill.migrations.upgrade import upgrade
from tests.harness.processes import promptmill


def schema_of(database):
    """Alembic's comparison leaves out CHECK constraints and the conditions of partial indexes."""
    with database.read() as connection:
        inspector = inspect(connection)
        return {
            table: (
                sorted((check["name"], check["sqltext"]) for check in inspector.get_check_constraints(table)),
                sorted(
                    (index["name"], index["column_names"], [str(value) for value in index["dialect_options"].values()])
                    for index in inspector.get_indexes(table)
                    if index.get("dialect_options")
                ),
            )
            for table in metadata.tables
        }


def test_migrations_produce_the_declared_schema(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection, opts={"compare_server_default": True})
        assert compare_metadata(context, metadata) == []
    migrated = schema_of(database)
    metadata.drop_all(database.engine)
    metadata.create_all(database.engine)
    assert migrated == schema_of(database)


def test_migrating_twice_changes_nothing(database):
    assert upgrade(database) is False


@pytest.mark.parametrize("command", ["migrate", "serve"])
def test_a_newer_database_is_refused_untouched(tmp_path, command):
    path = tmp_path / "promptmill.db"
    with closing(Database(f"sqlite:///{path}")) as database:
        upgrade(database)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '0002'")
    before = path.read_bytes()
    ended = promptmill(command, settings={"data_dir": tmp_path, "port": 0})
    assert ended.returncode == 1
    assert "from a newer Promptmill" in ended.stderr
    assert len(ended.stderr.splitlines()) == 1
    assert path.read_bytes() == before
