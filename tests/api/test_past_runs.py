"""The data folder's runs, as batches of its service."""

import json
import sqlite3
from contextlib import closing

import pytest

from promptmill.core.process.locks import lock_file
from tests.api.helpers import error_of
from tests.harness.runs import damaged_run, stored_run
from tests.harness.service import Service


@pytest.fixture(scope="module")
def serving(tmp_path_factory, tiny_model):
    with closing(Service(tmp_path_factory.mktemp("past-runs"), model=tiny_model)) as started:
        damaged_run(started.settings.data_dir)
        yield started
        assert "Traceback" not in started.log


@pytest.fixture
def add_run(serving):
    """Returns the folder and its batch. Each is deleted afterwards."""

    def add(kind):
        folder = stored_run(serving.settings.data_dir, kind)
        return folder, next(batch for batch in serving.get("/v1/batches")["data"] if batch["run"] == folder.name)

    yield add
    for batch in serving.get("/v1/batches")["data"]:
        serving.http.delete(f"/v1/batches/{batch['id']}").raise_for_status()


@pytest.mark.parametrize("kind", ["dataset", "target", "openai"])
def test_a_run_of_the_first_release_is_read_but_not_changed_through_the_service(serving, add_run, kind):
    folder, batch = add_run(kind)
    path, before = f"/v1/batches/{batch['id']}", (folder / "promptmill.db").read_bytes()

    assert serving.get(path) == batch
    assert batch["stall"]["code"] == "run_interrupted"
    rows = serving.get(f"{path}/rows", status="completed")["data"]
    assert len(rows) == batch["request_counts"]["completed"] >= 3
    assert serving.get(f"/v1/jobs/{rows[0]['id']}")["choices"] == rows[0]["choices"]
    assert serving.get(f"{path}/summary")
    exported = serving.http.get(f"{path}/export").raise_for_status().text.splitlines()
    assert len(exported) == (batch["dataset"]["accepted"] if kind == "target" else len(rows))
    content = serving.http.get(f"/v1/files/{batch['input_file_id']}/content").content
    assert len(content) == serving.get(f"/v1/files/{batch['input_file_id']}")["bytes"] > 0
    manifest = serving.get(f"{path}/manifest")
    assert (manifest["counts"]["completed"], manifest["promptmill_version"]) == (len(exported), "0.1.0")
    for changing in (f"{path}/cancel", f"{path}/retry", f"/v1/jobs/{rows[0]['id']}/cancel"):
        assert error_of(serving.http.post(changing), 409)["code"] == "batch_of_run"
    assert (folder / "promptmill.db").read_bytes() == before


def test_a_run_that_an_earlier_version_is_running_appears_once_that_has_ended(serving):
    folder = stored_run(serving.settings.data_dir, "dataset")
    with (folder / "service.lock").open("a") as lock:
        assert lock_file(lock, 1)
        assert serving.get("/v1/batches")["data"] == serving.get("/v1/batches")["data"] == []
    serving.process.wait_for_log(warning := f"An earlier Promptmill is using {folder}")
    assert serving.log.count(warning) == 1
    [batch] = serving.get("/v1/batches")["data"]
    serving.http.delete(f"/v1/batches/{batch['id']}").raise_for_status()


@pytest.mark.parametrize("order", ["asc", "desc"])
def test_pages_hold_runs_and_batches_once_each_in_order(serving, add_run, order):
    ids = [add_run(kind)[1]["id"] for kind in ("dataset", "target", "openai")]
    ids += [serving.submit_batch([{"prompt": "Hi", "max_tokens": 1}]) for _ in range(2)]
    pages = [serving.get("/v1/batches", limit=2, order=order)]
    while pages[-1]["has_more"]:
        pages.append(serving.get("/v1/batches", limit=2, order=order, after=pages[-1]["last_id"]))
    assert [batch["id"] for page in pages for batch in page["data"]] == sorted(ids, reverse=order == "desc")


def test_a_run_can_be_named_made_again_and_deleted_but_not_while_it_runs(serving, add_run):
    folder, batch = add_run("dataset")
    path = f"/v1/batches/{batch['id']}"
    assert (
        serving.post(path, metadata={"name": "Mine"})["metadata"] == serving.get(path)["metadata"] == {"name": "Mine"}
    )
    request = serving.get(f"{path}/settings")["request"]
    request["dataset"]["model"] = serving.model
    preview = serving.post(f"/v1/files/{batch['input_file_id']}/preview", dataset=request["dataset"])
    assert "Tell of Topic 0." in json.dumps(preview)
    again, twin = (serving.post("/v1/batches", **request) for _ in range(2))
    assert again["input_file_id"] == twin["input_file_id"]

    with (folder / "service.lock").open("a") as lock:
        assert lock_file(lock, 1)
        assert "it is running" in error_of(serving.http.delete(path), 409)["message"]
    serving.http.delete(path).raise_for_status()

    assert not folder.exists()
    assert error_of(serving.http.get(path), 404)["code"] == "batch_not_found"
    ended = serving.batch_result(again["id"])
    assert (ended["request_counts"]["completed"], ended["run"]) == (12, None)


def test_damage_among_a_runs_rows_is_named_and_spares_the_list(serving, add_run):
    (folder, batch), (_, sound) = add_run("dataset"), add_run("openai")
    with closing(sqlite3.connect(folder / "promptmill.db")) as connection:
        [(offset,)] = connection.execute(
            "SELECT (rootpage - 1) * page_size FROM sqlite_master, pragma_page_size WHERE name = 'jobs'"
        )
    with (folder / "promptmill.db").open("r+b") as file:
        file.seek(offset)
        file.write(b"garbage")
    assert "malformed" in error_of(serving.http.get(f"/v1/batches/{batch['id']}/rows"), 409)["message"]
    assert sound in serving.get("/v1/batches")["data"]
    serving.http.delete(f"/v1/batches/{batch['id']}").raise_for_status()
