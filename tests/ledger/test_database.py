import random
import sqlite3
import threading
from contextlib import closing

import psycopg
import pytest
from sqlalchemy.exc import DBAPIError

from promptmill.core.errors import SetupError
from promptmill.core.process import load
from promptmill.ledger import jobs, leases, transitions
from promptmill.ledger.database import UNAVAILABLE, Database
from promptmill.ledger.tables import workers
from promptmill.migrations.upgrade import upgrade
from tests.harness.ledger import REQUEST, VARIANT, add_job, age, claim, read_job
from tests.harness.waiting import wait_until


@pytest.mark.parametrize("statement", ["SELEKT 1", "SELECT * FROM nowhere", "SELECT abs(-9223372036854775807 - 1)"])
def test_a_mistake_in_a_statement_is_not_taken_for_an_outage(database, statement):
    with pytest.raises(DBAPIError) as raised, database.write() as connection:
        connection.exec_driver_sql(statement)
    assert not isinstance(raised.value, UNAVAILABLE)
    assert database.trouble is None


def test_a_database_that_takes_no_writes_is_an_outage_and_says_why(database):
    read_only = "PRAGMA query_only = {}" if database.is_sqlite else "SET default_transaction_read_only = {}"
    with database.read() as connection:  # the pool hands out the last one again
        connection.exec_driver_sql(read_only.format("on"))
    with pytest.raises(UNAVAILABLE):
        add_job(database)
    assert "readonly" in database.trouble.replace("-", "")
    with database.read() as connection:
        connection.exec_driver_sql(read_only.format("off"))
    add_job(database)
    assert database.trouble is None


def test_an_old_sqlite_is_refused_with_the_remedy(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(SetupError, match=r"needs 3\.35.*PROMPTMILL_DATABASE_URL"):
        Database(tmp_path / "promptmill.db")


@pytest.mark.parametrize("encoding", ["SQL_ASCII", "UTF8", "LATIN1", "WIN1251", "EUC_JP"])
def test_any_text_comes_back_from_postgres_whatever_its_encoding(postgres_server, monkeypatch, encoding):
    url, chance = postgres_server.new_database(encoding), random.Random(0)
    monkeypatch.setenv("PGCLIENTENCODING", "LATIN1")
    pieces = ["日本語", "é", "ж", "¥", "😀", "\x1a", "0065e5", "\\", "\x81"]
    names = list(dict.fromkeys("".join(chance.choices(pieces, k=3)) for _ in range(200)))
    with closing(Database(url)) as database:
        upgrade(database)
        with database.write() as connection:
            for name in names * 2:  # the second time, each is found
                leases.expect_model(connection, name)
            assert sorted(model.name for model in leases.served_models(connection)) == sorted(names)


def test_text_that_the_first_release_stored_in_latin1_is_still_found(postgres_server):
    url = postgres_server.new_database("LATIN1")
    with closing(Database(url)) as database:
        upgrade(database)
        with psycopg.connect(url) as plain:
            plain.execute("INSERT INTO models VALUES (%s, 1, 0)", ["modèle"])
        with database.write() as connection:
            leases.expect_model(connection, "modèle")
            assert [model.name for model in leases.served_models(connection)] == ["modèle"]


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_a_writer_sees_what_was_committed_while_it_waited_whatever_the_default_isolation(postgres_server, level):
    def count():
        with second.write() as connection:
            seen.append(jobs.count_unfinished(connection))

    url, seen = postgres_server.new_database(), []
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {admin.info.dbname} SET default_transaction_isolation = '{level}'")
    with closing(Database(url)) as first, closing(Database(url)) as second:
        upgrade(first)
        with first.write() as connection:
            transitions.add_job(connection, REQUEST, VARIANT.model)
            (waiting := threading.Thread(target=count)).start()
            wait_until(lambda: connection.exec_driver_sql("SELECT 1 FROM pg_locks WHERE NOT granted").first())
        waiting.join()
    assert seen == [1]


@pytest.mark.parametrize(("threads_per_cpu", "state"), [(1, "pending"), (15, "running")])
def test_a_silent_worker_is_given_longer_on_a_crowded_machine(database, monkeypatch, threads_per_cpu, state):
    monkeypatch.setattr(load.os, "cpu_count", lambda: 1000)
    monkeypatch.setattr(load.os, "getloadavg", lambda: (1000 * threads_per_cpu, 0, 0))
    claim(database, [job_id := add_job(database)], lease_s=leases.LEASE_S)
    age(database, workers.c.lease_expires_at, 3 * leases.LEASE_S)
    leases.reap(database)
    age(database, workers.c.missed_at, 3 * leases.GRACE_S)
    leases.reap(database)
    assert read_job(database, job_id).state == state
