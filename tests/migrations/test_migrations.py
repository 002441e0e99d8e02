import json
import sqlite3
from contextlib import closing
from dataclasses import fields

import pytest
from alembic.autogenerate import compare_metadata
from alembic.command import upgrade as upgrade_to
from alembic.config import Config
from alembic.migration import MigrationContext
from sqlalchemy import MetaData, insert, inspect, select, update

from promptmill.core.errors import SetupError
from promptmill.core.outcomes import Choice
from promptmill.core.records import Variant
from promptmill.ledger import batches, outbox
from promptmill.ledger.database import Database
from promptmill.ledger.tables import SCHEMA_REVISION, jobs, metadata
from promptmill.migrations.upgrade import upgrade
from promptmill.models.arithmetic import ARITHMETIC_REVISION
from tests.harness.processes import promptmill
from tests.release.stored.make import FOLDER, MODEL


def holds(reply, stored):
    """A later version may add fields."""
    if isinstance(stored, dict):
        return all(name in reply and holds(reply[name], value) for name, value in stored.items())
    if isinstance(stored, list):
        return len(reply) == len(stored) and all(map(holds, reply, stored))
    return reply == stored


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


def config_for(connection):
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "promptmill:migrations")
    return config


def fill_as_the_first_release_did(database):
    """Copies the stored sample in, whichever kind the database is. Returns the tables of that schema."""
    tables = MetaData()
    with closing(sqlite3.connect(":memory:")) as sample, database.write() as connection:
        sample.executescript((FOLDER / "0001.sql").read_text())
        sample.row_factory = sqlite3.Row
        upgrade_to(config_for(connection), "0001")
        tables.reflect(connection, only=lambda name, _: name != "alembic_version")
        for table in tables.sorted_tables:
            for row in sample.execute(f"SELECT * FROM {table.name}"):
                connection.execute(insert(table), dict(row))
    return tables.tables


def test_a_first_release_database_upgrades_whole_and_its_begun_batch_goes_on(database_url):
    def contents():
        with database.read() as connection:
            return {
                name: connection.execute(
                    select(*(c for c in t.c if c.name != "outcome")).order_by(*t.primary_key)
                ).all()
                for name, t in old.items()
            }

    stored, variant = json.loads((FOLDER / "0001.json").read_text()), Variant(MODEL, "abc", "int8", "a-tokenizer")
    begun = stored["waiting_batch"]
    with closing(Database(database_url)) as database:
        old = fill_as_the_first_release_did(database)
        its_rows = update(old["jobs"]).filter_by(batch_id=begun)
        with database.write() as connection:
            connection.execute(update(old["batches"]).filter_by(id=begun).values(commit="abc", precision="int8"))
            connection.execute(its_rows.values(queue="a queue that nobody reads now"))
        before = contents()
        with database.write() as connection:
            connection.execute(its_rows.values(state="sent"))

        assert upgrade(database)

        assert len(before["jobs"]) == 7
        assert contents() == before
        with database.write() as connection:
            assert compare_metadata(MigrationContext.configure(connection), metadata) == []
            assert len(batches.find(connection, stored["batch"]["id"]).kernels) == 1
            assert batches.find(connection, stored["batch"]["id"]).arithmetic_revisions == [1]
            assert not outbox.has_rows_for(connection, variant._replace(commit="def"), "queue")
            assert len(outbox.send_slice(connection, variant, "a queue", 1)) == 1
            assert outbox.has_rows_for(connection, variant, "queue")
            assert not outbox.has_rows_for(connection, variant._replace(tokenizer="another"), "queue")


@pytest.mark.parametrize("by_way_of", ["0001", "0002"])
def test_the_first_releases_outcomes_are_rewritten_and_its_batches_say_who_made_them(database_url, by_way_of):
    stored = json.loads((FOLDER / "0001.json").read_text())
    with closing(Database(database_url)) as database:
        old_jobs = fill_as_the_first_release_did(database)["jobs"]
        with database.write() as connection:
            done = select(old_jobs).filter_by(batch_id=stored["batch"]["id"], state="completed")
            job = connection.execute(done).one()._asdict()
            outcome = json.loads(job["outcome"]) | {"starts_in_reasoning": True}
            outcome["choices"][0] |= {"text": "Hmmm.\n</think>\n\nFour.", "logprobs": [{"token": "H"}]}
            job |= {"request": '{"prompt": "Two and two?", "as_user_turn": true}', "outcome": json.dumps(outcome)}
            copies = [job | {"number": n, "id": f"job_{n}", "row_index": n, "finish_seq": n} for n in range(100, 220)]
            connection.execute(insert(old_jobs), copies)
            upgrade_to(config_for(connection), by_way_of)

        upgrade(database)

        with database.read() as connection:
            rewritten = connection.execute(select(jobs).where(jobs.c.number >= 100)).all()
            finished, waiting = (batches.find(connection, i) for i in (stored["batch"]["id"], stored["waiting_batch"]))
    assert len(rewritten) == len(copies)
    for job in rewritten:
        [choice], [brief] = job.outcome["choices"], job.brief_outcome["choices"]
        assert (choice["reasoning"], choice["text"], job.arithmetic_revision) == ("Hmmm.", "Four.", 1)
        assert choice != brief == choice | {"logprobs": None}
        assert set(choice) == {field.name for field in fields(Choice)}
    assert finished.reasoning_tokens == 2 * len(copies)
    assert finished.promptmill_version == "0.1.0"
    assert waiting.promptmill_version == ("0.1.0" if by_way_of == "0001" else "0.2.0")  # which would have run its rows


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


@pytest.mark.parametrize("revision", sorted(path.stem for path in FOLDER.glob("*.sql")))
def test_a_stored_database_opens_and_its_work_goes_on(start_service, tiny_model, tmp_path, monkeypatch, revision):
    stored = json.loads((FOLDER / f"{revision}.json").read_text())
    with closing(sqlite3.connect(tmp_path / "promptmill.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript((FOLDER / f"{revision}.sql").read_text())
    (tmp_path / MODEL).symlink_to(tiny_model)
    monkeypatch.chdir(tmp_path)
    service = start_service(model=MODEL, data_dir=tmp_path)

    with service.database.read() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    for job in stored["jobs"]:
        assert holds(service.result(job["id"]), job)
        assert service.result(job["id"])["arithmetic_revision"] == job.get("arithmetic_revision", 1)
    assert holds(service.batch(stored["batch"]["id"]), stored["batch"])
    assert {file_id: service.file_lines(file_id) for file_id in stored["files"]} == stored["files"]
    assert holds(
        service.result(stored["waiting_job"]), {"status": "completed", "arithmetic_revision": ARITHMETIC_REVISION}
    )
    assert service.batch_result(stored["waiting_batch"])["request_counts"]["completed"] == 2
