"""Folders of an earlier version that are in use, cannot be written, or are wanted by several processes at once."""

import json
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from promptmill.core.process.locks import lock_file, mark_in_use
from promptmill.ledger.tables import SCHEMA_REVISION
from promptmill.migrations.folders import InUse, upgrade_in_folder
from tests.harness.runs import change, stored_run


def contents(run):
    with closing(sqlite3.connect(run / "promptmill.db")) as connection:
        return list(connection.iterdump())


@pytest.fixture
def listed(offline, folder):
    def by_id():
        found = offline("runs", "--json", "--data-dir", folder, "--cache-dir", folder / "cache").stdout
        return {run["id"]: run for run in json.loads(found)["runs"]}

    return by_id


def test_a_run_that_is_still_running_is_named_and_migrated_later(offline, listed, folder):
    running, ended = stored_run(folder, "dataset"), stored_run(folder, "openai")
    before = contents(running)
    with (running / "service.lock").open("a") as lock:
        assert lock_file(lock, 1)
        said = offline("migrate", "--data-dir", folder).stderr
        assert f"An earlier Promptmill is using {running}" in said
        assert f"Migrated the run {ended.name}" in said
        assert listed()[running.name]["state"] == "running"
        assert contents(running) == before
    assert listed()[running.name]["state"] == "interrupted"


@pytest.mark.parametrize("obstacle", ["lock", "row"])
def test_a_run_that_cannot_be_migrated_is_named_and_stays_whole(listed, folder, obstacle):
    run = stored_run(folder, "dataset")
    if obstacle == "lock":
        (run / "service.lock").mkdir()  # permissions would not stop root
    else:
        change(run, "UPDATE jobs SET outcome = '{' WHERE finish_seq = 2")
    before = contents(run)
    found = listed()[run.name]
    assert found["state"] == "unreadable"
    assert "Cannot migrate" in found["problem"]
    assert str(run) in found["problem"]
    assert contents(run) == before


def test_a_cell_cache_is_not_migrated_under_an_earlier_version(folder):
    data = stored_run(folder, "dataset")
    with (data / "cells.lock").open("a") as lock, pytest.raises(InUse):
        mark_in_use(lock)
        upgrade_in_folder(data / "promptmill.db")


def test_of_several_that_want_one_folder_one_migrates_it_and_the_others_wait(folder):
    run = stored_run(folder, "dataset")
    with ThreadPoolExecutor() as pool:
        assert sum(pool.map(upgrade_in_folder, [run / "promptmill.db"] * 4)) == 1
    assert f"INSERT INTO \"alembic_version\" VALUES('{SCHEMA_REVISION}');" in contents(run)
