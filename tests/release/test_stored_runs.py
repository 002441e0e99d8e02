import json
import sqlite3
from contextlib import closing

import pytest

from promptmill.models.arithmetic import ARITHMETIC_REVISION
from tests.harness.processes import promptmill
from tests.release.stored.make import FOLDER, MODEL
from tests.release.stored.make_runs import COMMANDS, ROWS, SETTINGS, finished_rows, write_inputs

ARITHMETIC_OF_RELEASE = {"0.1.0": 1, "0.2.0": 2}


def answer(row):
    return row["output"] if "output" in row else row["response"]["body"]["choices"][0]["message"]["content"]


@pytest.mark.parametrize("dump", sorted(FOLDER.glob("runs/*/*/*.sql")), ids=lambda path: "-".join(path.parts[-3:-1]))
def test_a_run_that_a_release_left_half_done_resumes(tiny_model, tmp_path, monkeypatch, dump):
    monkeypatch.chdir(tmp_path)
    (tmp_path / MODEL).symlink_to(tiny_model)
    write_inputs(tmp_path)
    run_folder = tmp_path / "data" / "runs" / dump.stem
    run_folder.mkdir(parents=True)
    with closing(sqlite3.connect(run_folder / "promptmill.db")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
        connection.executescript(dump.read_text())
    kept = finished_rows(tmp_path / "data")
    assert 0 < len(kept) < ROWS

    result = promptmill(*COMMANDS[dump.parent.name], settings=SETTINGS)

    assert result.returncode == 0, result.stderr
    assert list(run_folder.parent.iterdir()) == [run_folder]
    assert kept < finished_rows(tmp_path / "data")
    with closing(sqlite3.connect(run_folder / "promptmill.db")) as connection:
        assert connection.execute("SELECT count(*) FROM batches").fetchone() == (1,)
    answers = [answer(json.loads(line)) for line in (tmp_path / "out.jsonl").read_text().splitlines()]
    assert len(answers) == ROWS
    assert {json.loads(outcome)["choices"][0]["text"] for *_, outcome in kept} <= set(answers)
    revision = ARITHMETIC_OF_RELEASE[dump.parts[-3]]
    is_mixed = revision != ARITHMETIC_REVISION
    assert (f"arithmetic revisions {revision}, {ARITHMETIC_REVISION})" in result.stderr) == is_mixed
    assert ("round differently" in result.stderr) == is_mixed
    if revision == 1 and dump.parent.name == "dataset":
        manifest = json.loads((tmp_path / "out.jsonl.manifest.json").read_text())
        assert manifest["arithmetic_revisions"] == [1, ARITHMETIC_REVISION]
        assert "round differently" in " ".join(manifest["notices"])
        _check_as_if_the_release_had_finished_it(run_folder, tmp_path / "out.jsonl")


def _check_as_if_the_release_had_finished_it(run_folder, output):
    with closing(sqlite3.connect(run_folder / "promptmill.db")) as connection, connection:
        connection.execute("UPDATE batches SET arithmetic_revisions = '[1]'")
    before = output.read_bytes()
    again = promptmill(*COMMANDS["dataset"], settings=SETTINGS)
    assert (again.returncode, output.read_bytes()) == (0, before)
    assert f"arithmetic revision 1, now {ARITHMETIC_REVISION})" in again.stderr
