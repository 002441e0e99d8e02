"""`promptmill runs` and `promptmill clean`."""

import io
import json
import os
import time
from contextlib import closing

import pytest
from sqlalchemy import update

from promptmill.core.engine_settings import EngineSettings
from promptmill.core.process.locks import lock_file, mark_in_use
from promptmill.files.documents.reader import DocumentReader
from promptmill.ledger import cells, reviews, tables
from promptmill.ledger.database import Database
from promptmill.migrations.upgrade import upgrade
from promptmill.worker.engine.loading import load_engine, pack_weights
from tests.harness.processes import promptmill
from tests.harness.runs import change, damaged_run, stored_run

DAY_S = 86400


@pytest.fixture
def data(folder):
    return folder / "my data?"


@pytest.fixture
def command(offline, folder, data):
    return lambda *flags, **options: offline(*flags, "--data-dir", data, "--cache-dir", folder / "cache", **options)


@pytest.fixture
def listed(command):
    return lambda kind="runs": {found["id"]: found for found in json.loads(command("runs", "--json").stdout)[kind]}


def test_an_empty_machine_has_nothing_and_gets_no_folder(command, folder):
    assert "There are no runs" in command("runs").stdout
    assert "nothing to remove" in command("clean", "--all").stderr
    assert not list(folder.iterdir())


def test_the_first_releases_runs_are_listed_beside_damaged_ones(command, listed, data):
    dataset, target, openai = (stored_run(data, kind) for kind in ("dataset", "target", "openai"))
    before = (dataset / "promptmill.db").read_bytes()
    garbled, cut = damaged_run(data), damaged_run(data, "c0" * 8, before[: len(before) // 2])
    unborn, newer = damaged_run(data, "e0" * 8, b""), damaged_run(data, "f0" * 8, before)
    change(newer, "UPDATE alembic_version SET version_num = '9999'")
    change(target, "UPDATE files SET filename = 'a' || char(27, 10) || 'b.csv'")
    (data / "runs" / "notes").mkdir()

    found = listed()

    assert {run_id: run["state"] for run_id, run in found.items()} == {
        **{run.name: "interrupted" for run in (dataset, target, openai)},
        **{run.name: "unreadable" for run in (garbled, cut, newer)},
        unborn.name: "empty",
    }
    assert "newer Promptmill" in found[newer.name]["problem"]
    assert (found[openai.name]["input"], found[openai.name]["prompt"]) == ("batch.jsonl", "Row 0")
    assert 0 < found[dataset.name]["rows_done"] < found[dataset.name]["rows"] == 12
    assert found[dataset.name]["size_bytes"] >= len(before)
    lines = {line.split()[0]: line for line in command("runs").stdout.splitlines()}
    assert all(part in lines[dataset.name] for part in ("topics.csv", "tiny", "Tell of {{ topic }}.", " kB"))
    assert "a\\x1b b.csv" in lines[target.name]


def test_converted_documents_are_listed_and_removed(command, listed, folder):
    with DocumentReader(folder / "cache") as reader:
        reader.read(io.BytesIO(b"<p>Text"), "html")
    (own := folder / "cache/documents/notes.json").write_text("{}")
    assert listed("documents")["documents"]["count"] == 1
    command("clean", "documents", "--yes")
    assert list(own.parent.iterdir()) == [own]


def test_clean_says_what_it_frees_and_asks(command, listed, data):
    gone, other = stored_run(data, "dataset"), stored_run(data, "openai")
    for answer in ("n\n", "\n", ""):
        asked = command("clean", gone.name[:6], input=answer, code=1)
        assert f"frees {listed()[gone.name]['size_bytes'] / 1000:.0f} kB" in asked.stdout
        assert "1 unfinished run" in asked.stderr
        assert other.name not in asked.stdout
    command("clean", gone.name[:6], gone.name, input="y\n")
    assert list(other.parent.iterdir()) == [other]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ([], "in one way"),
        (["--all", "--older-than", "1d"], "in one way"),
        (["--older-than", "30"], "a number and a unit"),
        (["--older-than", "3 months"], "a number and a unit"),
        (["--older-than", "5ms"], "a number and a unit"),
        (["dead"], "could be dead"),
        (["deaddead", "../runs"], "has the id"),
        ([""], "has the id"),
    ],
)
def test_an_unclear_request_removes_nothing(command, listed, data, arguments, complaint):
    damaged_run(data), damaged_run(data, "dead" + "0" * 12)
    assert complaint in command("clean", "--yes", *arguments, code=2).stderr
    assert len(listed()) == 2


def test_clean_spares_users_files_links_and_what_is_running(command, listed, data, folder):
    shared, running = stored_run(data, "dataset"), stored_run(data, "openai")
    elsewhere = stored_run(folder / "elsewhere", "target")
    (data / "runs" / elsewhere.name).symlink_to(elsewhere)
    (folder / "cache" / "weights").mkdir(parents=True)
    (shared / "sub").mkdir()
    own = [shared / "out.jsonl", shared / "sub" / "promptmill.db", data / "in.csv", data / "runs" / ("ab" * 8)]
    own += [folder / "linked.log", folder / "cache" / "weights" / "my.weights"]
    for path in own:
        path.write_text("mine")
    (shared / "service.log").symlink_to(folder / "linked.log")

    with (running / "service.lock").open("a") as lock:
        assert lock_file(lock, 1)
        assert listed()[running.name]["state"] == "running"
        assert "it is running" in command("clean", running.name, "--yes", code=1).stderr
        assert "symbolic link" in command("clean", "--all", "--yes").stderr

    assert set(listed()) == {running.name, elsewhere.name}
    assert {path.read_text() for path in own} == {"mine"}
    assert {path.name for path in shared.iterdir()} == {"out.jsonl", "sub"}


def test_age_counts_from_the_last_row(command, listed, data):
    old, resumed = stored_run(data, "dataset"), stored_run(data, "openai")
    for run, idle_days in ((old, 8), (resumed, 6)):
        change(run, f"UPDATE batches SET created_at = 0, last_finished_at = {time.time() - idle_days * DAY_S}")
    command("clean", "--older-than", "1 week", "--yes")
    assert list(listed()) == [resumed.name]


def test_old_cells_go_and_give_their_space_back_unless_a_recipe_runs(command, listed, data):
    with closing(Database(data / "promptmill.db")) as database:
        upgrade(database)
        with database.write() as connection:
            cells.add(connection, [cells.StoredCell(f"{number:064}", 0, 0, "x" * 900) for number in range(2000)])
            connection.execute(update(tables.cells).values(created_at=time.time() - 2 * DAY_S))
            cells.add(connection, [cells.StoredCell("new", 0, 0, "x")])
    size_bytes, promised_bytes = (data / "promptmill.db").stat().st_size, listed("cells")["cells"]["size_bytes"]

    with (data / "cells.lock").open("a") as lock:
        mark_in_use(lock)
        assert "a recipe is using them" in command("clean", "cells", "--yes", code=1).stderr
    assert "2,000 cached cells" in command("clean", "--older-than", "1d", "--yes").stdout

    assert listed("cells")["cells"]["count"] == 1
    assert size_bytes - (data / "promptmill.db").stat().st_size == pytest.approx(promised_bytes, rel=0.2)


def test_a_reviews_answers_stay_and_a_runs_copy_of_answers_is_warned_of(command, listed, data):
    run = stored_run(data, "dataset")
    listed()
    recipe = {"steps": [{"decide": {"into": "label", "learn": {"text": "topic", "known": ["file-1"]}}}]}
    change(run, f"UPDATE batches SET dataset = NULL, recipe = '{json.dumps(recipe)}'")
    with closing(Database(data / "promptmill.db")) as database:
        upgrade(database)
        with database.write() as connection:
            cells.add(connection, [cells.StoredCell("key", 0, 0, "x")])
            reviews.add(connection, id="review", name="", input_file_id="", dataset={})
            reviews.add_rows(connection, "review", [reviews.ReviewRow("key", "random", "yes", 1)])
        assert f"a person's answers goes with {run.name}" in command("clean", "--all", "--yes").stderr
        with database.read() as connection:
            assert (listed("cells"), reviews.count_rows(connection, "review").answers) == ({}, 1)


def test_packed_weights_stay_while_they_are_used_and_age_from_then(command, listed, folder, tiny_model):
    settings = EngineSettings(model=str(tiny_model), cache_dir=folder / "cache", threads=1, kv_memory="16MiB")
    for precision in ("int8", "bf16"):
        pack_weights(settings.model_copy(update={"precision": precision}))
    for path in (folder / "cache" / "weights").iterdir():
        os.utime(path, (0, 0))

    engine = load_engine(settings)

    assert "Keeping" not in command("clean", "--older-than", "1d", "--yes").stderr
    assert "a worker is using them" in command("clean", "--all", "--yes").stderr
    [kept] = listed("weights")
    assert kept.endswith("-int8")
    assert len(list((folder / "cache" / "weights").glob("*.weights"))) == 1
    del engine


def test_a_recipes_run_is_listed(listed, data, folder, write):
    (folder / "r.yaml").write_text("steps: [keep: n > 1]")
    source = write([{"n": 1}, {"n": 2}])
    ended = promptmill("run", source, "--recipe", "r.yaml", "-o", "out.jsonl", "--data-dir", data)
    assert ended.returncode == 0, ended.stderr
    [run] = listed().values()
    assert (run["state"], run["rows"], run["input"]) == ("completed", 2, source)
