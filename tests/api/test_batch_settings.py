from tests.api.helpers import SHORT, batch_file, error_of, run_batch, upload
from tests.harness.seeds import own_seed

BAD_LINES = b"id,topic,system\n1,cats,Be brief\n2,,\n3,dogs,\n4,birds, bees,and more\n"


def test_a_batch_is_named_at_creation_and_afterwards(on_both):
    batch = run_batch(on_both, batch_file([SHORT]), metadata={"name": "first", "team": "a"})
    path, name = f"/v1/batches/{batch['id']}", "Zweiter Versuch \u8a9e '; -- \x00"
    assert batch["metadata"]["name"] == "first"
    assert on_both.post(path, metadata={"name": name}) == on_both.get(path) == batch | {"metadata": {"name": name}}
    assert error_of(on_both.http.post(path, json={"metadata": {"name": "x" * 513}}), 400)["param"] == "metadata.name"
    assert error_of(on_both.http.post(path, json={}), 400)["param"] == "metadata"
    assert error_of(on_both.http.post("/v1/batches/none", json={"metadata": None}), 404)
    assert on_both.post(path, metadata=None)["metadata"] is None


def test_the_settings_make_the_same_dataset_again_and_say_what_the_preview_said(on_both):
    file_id = upload(on_both, BAD_LINES, "topics.csv").json()["id"]
    dataset = {"template": "About {{ topic }}", "skip_invalid": True, "max_tokens": 6, "temperature": 1}
    first = on_both.batch_result(on_both.post("/v1/batches", input_file_id=file_id, dataset=dataset)["id"])
    settings = on_both.get(f"/v1/batches/{first['id']}/settings")
    again = on_both.batch_result(on_both.post("/v1/batches", **settings["request"])["id"])
    assert on_both.file_lines(again["output_file_id"]) == on_both.file_lines(first["output_file_id"]) != []

    preview = on_both.post(f"/v1/files/{file_id}/preview", dataset=dataset, rows=1)
    assert preview["notices"] == settings["notices"]
    assert "Rows set their own system" in settings["notices"][0]
    assert preview["invalid_lines"] == settings["input"]["invalid_lines"]
    assert (settings["input"]["rows"], settings["input"]["invalid_rows"]) == (2, 2)

    on_both.http.delete(f"/v1/files/{file_id}").raise_for_status()
    assert on_both.get(f"/v1/batches/{first['id']}/settings")["input"] == settings["input"] | {"is_available": False}


def test_a_datasets_dry_run_draws_from_the_whole_file_and_leaves_its_answers_to_the_run(on_both):
    file_id = upload(on_both, "\n".join(["output", *map(str, range(40))]).encode(), "numbers.csv").json()["id"]
    request = {"input_file_id": file_id, "dataset": {"template": "{{ output }}", "max_tokens": 1, "seed": own_seed()}}
    trial = on_both.batch_result(on_both.post("/v1/batches", **request, dry_run=True)["id"])
    tried = on_both.file_lines(trial["output_file_id"])
    assert len(tried) == 8 and max(int(row["output"]) for row in tried) >= 8
    assert on_both.get(f"/v1/batches/{trial['id']}/manifest")["forecast"]["rows"] == 40

    whole = on_both.batch_result(on_both.post("/v1/batches", **request)["id"])
    assert all(row in on_both.file_lines(whole["output_file_id"]) for row in tried)
    assert on_both.get(f"/v1/batches/{whole['id']}/manifest")["steps"][0]["reused"] == 8
    refused = on_both.http.post("/v1/batches", json={"input_file_id": file_id, "dry_run": True})
    assert error_of(refused, 400)["param"] == "dry_run"
