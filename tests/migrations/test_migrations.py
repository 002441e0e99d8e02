import json
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect, select, update

from promptmill.core.errors import SetupError
from promptmill.core.records import Variant
from promptmill.ledger import batches, outbox
from promptmill.ledger.database import Database
from promptmill.ledger.tables import SCHEMA_REVISION, metadata
from promptmill.migrations.upgrade import upgrade
from tests.harness.processes import promptmill
from tests.release.stored.cases import MODEL, ROWS
from tests.release.stored.samples import migrate_to, restore_service, sample_of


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


def test_a_batch_that_the_first_release_began_is_pinned_to_the_next_workers_tokenizer(database_url):
    old = restore_service("0.1.0", database_url)
    begun = sample_of("0.1.0")["service"]["unfinished"]["openai"]["batch"]
    variant = Variant(MODEL, begun["commit"], "int8", "a-tokenizer")
    with closing(Database(database_url)) as database:
        with database.write() as connection:
            connection.execute(update(old["batches"]).where(old["batches"].c.id != begun["id"]).values(status="failed"))
            waiting = update(old["jobs"]).filter_by(batch_id=begun["id"], finished_at=None)
            connection.execute(waiting.values(state="sent", queue="a queue that nobody reads now"))

        assert upgrade(database)

        with database.write() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []
            assert batches.find(connection, begun["id"]).kernels == ["plain"]
            assert batches.find(connection, begun["id"]).arithmetic_revisions == [1]
            batches.note_arithmetic(connection, [begun["id"]], "avx2", 1)
            assert "different kernels (avx2, plain)" in batches.find(connection, begun["id"]).notices[0]
            assert not outbox.has_rows_for(connection, variant._replace(commit="def"), "queue")
            assert len(outbox.send_slice(connection, variant, "a queue", 1)) == 1
            assert outbox.has_rows_for(connection, variant, "queue")
            assert not outbox.has_rows_for(connection, variant._replace(tokenizer="another"), "queue")


@pytest.mark.parametrize("by_way_of", ["0001", "0002"])
def test_the_first_releases_outcomes_are_rewritten_and_its_batches_say_who_made_them(database_url, by_way_of):
    old = restore_service("0.1.0", database_url)
    batch_id = sample_of("0.1.0")["service"]["finished"]["template"]["batch"]["id"]
    with closing(Database(database_url)) as database:
        with database.write() as connection:
            its_rows = old["jobs"].c.batch_id == batch_id
            outcome = json.loads(connection.scalar(select(old["jobs"].c.outcome).where(its_rows)))
            outcome["choices"][0] |= {"text": "Hmmm.\n</think>\n\nFour.", "logprobs": [{"token": "H"}]}
            reasoned = json.dumps(outcome | {"starts_in_reasoning": True})
            connection.execute(update(old["jobs"]).where(its_rows).values(outcome=reasoned))
            migrate_to(connection, by_way_of)

        with database.write() as connection:
            migrate_to(connection, "0003")
            read = connection.exec_driver_sql
            stored = read("SELECT batch_id, outcome, brief_outcome FROM jobs WHERE state = 'completed'").all()
            versions = read("SELECT DISTINCT promptmill_version FROM batches WHERE in_progress_at > 0").all()
            reasoning_tokens = read("SELECT id, reasoning_tokens FROM batches WHERE reasoning_tokens > 0").all()

    assert versions == [("0.1.0",)]
    assert reasoning_tokens == [(batch_id, 3 * ROWS)]
    assert all("reasoning" in json.loads(job.outcome)["choices"][0] for job in stored)
    for job in (job for job in stored if job.batch_id == batch_id):
        [choice], [brief] = json.loads(job.outcome)["choices"], json.loads(job.brief_outcome)["choices"]
        assert (choice["reasoning"], choice["text"]) == ("Hmmm.", "Four.")
        assert choice != brief == choice | {"logprobs": None}


def test_migrating_twice_changes_nothing(database):
    assert upgrade(database) is False


@pytest.mark.parametrize("command", ["migrate", "serve"])
def test_a_newer_database_is_refused_untouched(tmp_path, command):
    path = tmp_path / "promptmill.db"
    with closing(Database(f"sqlite:///{path}")) as database:
        upgrade(database)
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = ?", [f"{int(SCHEMA_REVISION) + 1:04}"])
    before = path.read_bytes()
    ended = promptmill(command, settings={"data_dir": tmp_path, "port": 0})
    assert ended.returncode == 1
    assert "from a newer Promptmill" in ended.stderr
    assert len(ended.stderr.splitlines()) == 1
    assert path.read_bytes() == before


def test_another_programs_database_is_not_called_newer(tmp_path):
    with closing(sqlite3.connect(tmp_path / "other.db")) as connection, connection:
        connection.execute("CREATE TABLE alembic_version AS SELECT 'ae1027a6acf0' AS version_num")
    with closing(Database(f"sqlite:///{tmp_path}/other.db")) as database, pytest.raises(SetupError, match="another"):
        upgrade(database)
