"""A dataset over HTTP alone, as the console makes one."""

import json

import pytest

from promptmill.ledger import batches
from tests.harness.waiting import wait_until

TABLE = "ID;Topic\n007;tea\n008;\n009;<b>coffee</b>\n".encode("utf-16")


def upload(service):
    return service.http.post("/v1/files", data={"purpose": "batch"}, files={"file": ("topics.csv", TABLE)}).json()["id"]


@pytest.fixture
def file_id(service):
    return upload(service)


def test_a_preview_shows_the_columns_before_there_is_a_template(service, file_id):
    preview = service.post(f"/v1/files/{file_id}/preview")
    assert (preview["format"], preview["columns"]) == ("csv", ["ID", "Topic"])
    assert preview["rows"][0]["fields"] == {"ID": "007", "Topic": "tea"}
    assert "no column `prompt`" in preview["error"]


def test_a_preview_renders_prompts_and_marks_bad_rows(service, file_id):
    good, bad = service.post(f"/v1/files/{file_id}/preview", dataset={"template": "On {{ topic }}"}, rows=2)["rows"]
    assert (good["request"]["prompt"], good["error"]) == ("On tea", None)
    assert (bad["line"], bad["request"]) == (3, None)


def test_a_broken_template_is_a_400_that_names_it(service, file_id):
    response = service.http.post(f"/v1/files/{file_id}/preview", json={"dataset": {"template": "{{ topic"}})
    assert (response.status_code, response.json()["error"]["param"]) == (400, "dataset.template")


def test_bad_lines_fail_the_batch_by_number(service, file_id):
    created = service.post("/v1/batches", input_file_id=file_id, dataset={"template": "On {{ topic }}"})
    batch = service.batch_result(created["id"])
    assert (batch["status"], [error["line"] for error in batch["errors"]["data"]]) == ("failed", [3])
    assert service.http.get(f"/v1/batches/{batch['id']}/export").content == b""
    assert service.get(f"/v1/batches/{batch['id']}/manifest")["counts"]["rows"] == 0


def test_the_service_meets_a_target_by_itself(service, file_id):
    spec = {"template": "On {{ topic }}", "skip_invalid": True, "regex": "[a-z]{6}", "target": 25}
    batch = service.batch_result(service.post("/v1/batches", input_file_id=file_id, dataset=spec)["id"])
    export = f"/v1/batches/{batch['id']}/export"
    rows = [json.loads(line) for line in service.http.get(export).content.splitlines()]
    assert batch["dataset"]["accepted"] == len({row["output"] for row in rows}) == 25
    assert rows == service.file_lines(batch["output_file_id"])
    for file_format in ("json", "csv", "tsv", "xlsx", "parquet"):
        response = service.http.get(export, params={"format": file_format})
        assert response.headers["Content-Disposition"] == f"attachment; filename={batch['id']}.{file_format}"
        assert int(response.headers["Content-Length"]) == len(response.content) > 0


def test_the_chosen_rows_survive_the_death_of_the_process_that_judges_them(
    service, start_service, postgres_server, brake
):
    spec = {"template": "{{ topic }}", "skip_invalid": True, "regex": "[a-t]{2}", "seed": 1, "target": 250}

    def create(server):
        return server.post("/v1/batches", input_file_id=upload(server), dataset=spec)["id"]

    def dataset(server, batch_id):
        batch = server.batch_result(batch_id)
        return server.file_lines(batch["output_file_id"]), batch["dataset"]

    brake.apply()
    disturbed = start_service(database_url=postgres_server.new_database(), max_batch=2)
    batch_id = create(disturbed)
    wait_until(lambda: disturbed.batch(batch_id)["dataset"]["accepted"], "the first verdicts")
    for process in [process for process in disturbed.process.family() if "api" in process.cmdline()]:
        process.kill()
    with disturbed.database.read() as connection:
        assert batches.find(connection, batch_id).tally.accepted < spec["target"]
    brake.release()
    expected = dataset(service, create(service))
    assert expected[1]["rejected"]["duplicate"]
    assert dataset(disturbed, batch_id) == expected
