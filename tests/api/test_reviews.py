import json
from contextlib import closing

import pytest

from promptmill.ledger import retention
from promptmill.pipeline.learning.examples import row_key
from tests.api.helpers import error_of, upload
from tests.api.reviewing import WORDS, as_csv, downloaded, next_rows, start_review, table
from tests.harness.client import checked
from tests.harness.processes import is_alive
from tests.harness.service import Service
from tests.harness.waiting import wait_until

TABLE = table(150)


@pytest.fixture
def api(encoder_service):
    return encoder_service


def answer_rows(api, path, count):
    rows = []
    while len(rows) < count:
        rows.append(row := next_rows(api, path)[0])
        api.post(f"{path}/answers", row_key=row["row_key"], label=TABLE[row["text"]])
    return rows


def studied(api, path):
    return wait_until(lambda: (own := api.get(path))["figures_revision"] == own["revision"] and own, "the figures")


def test_the_answers_teach_a_learner_and_its_batch_has_the_same_accuracy(api):
    path = start_review(api, as_csv([*TABLE, *TABLE, ""]))
    rows = answer_rows(api, path, 60)
    assert len({row["text"] for row in rows}) == 60
    assert [row["drawn"] for row in rows] == [*["chosen"] * 4, "random"] * 12
    review = studied(api, path)
    assert (review["rows"], review["answers"], review["figures"]["accuracy"]["rows"]) == (301, 60, 12)
    assert all(bool(row["suggestions"]) == (row["drawn"] == "chosen") for row in review["next_rows"])
    assert [(own["text"], own["known"], own["drawn"]) for own in downloaded(api, path)] == [
        (row["text"], TABLE[row["text"]], row["drawn"]) for row in rows
    ]

    checked(api.http.delete(f"/v1/files/{review['input_file_id']}"))
    retention.free_unwanted(api.database)
    batch = api.batch_result(api.post(f"{path}/batch")["id"])
    assert batch["request_counts"]["total"] == 0  # every vector was in the cache
    report = api.get(f"/v1/batches/{batch['id']}/labels")["learning"]
    assert report["figures"]["accuracy"] == review["figures"]["accuracy"]
    assert report["decided_by"] == {"known": 120, "learner": 180}
    lines = map(json.loads, api.http.get(f"/v1/batches/{batch['id']}/export").content.splitlines())
    assert sum(line["output"] == TABLE.get(line["text"]) for line in lines) > 270
    assert not [own for own in api.get("/v1/batches")["data"] if "Vectors for" in str(own["metadata"])]


def test_a_refused_batch_leaves_no_file_of_answers(start_api, tiny_encoder):
    api = start_api(model=str(tiny_encoder), max_backlog_rows=1)
    waiting_id = api.submit_batch([{"input": "No worker takes it"}], "/v1/embeddings")
    wait_until(lambda: api.batch(waiting_id)["status"] == "in_progress", "the backlog to fill")
    answers = "".join(f"{row_key(text)},{label}\n" for text, label in TABLE.items())
    known = upload(api, f"row_key,known\n{answers}", "a.review.csv").json()["id"]
    path, before = start_review(api, as_csv(TABLE), known=[known]), api.get("/v1/files")
    assert error_of(api.http.post(f"{path}/batch"), 429)["code"] == "backlog_full"
    assert api.get("/v1/files") == before


def test_an_answer_is_replaced_or_deleted_only_by_who_has_seen_it(api):
    path = start_review(api, as_csv(list(TABLE)[:2]))
    first, second = (row["row_key"] for row in next_rows(api, path))

    def send(**answer):
        return api.http.post(f"{path}/answers", json={"row_key": first, **answer})

    assert [send(label="pets").json()["revision"] for _ in range(2)] == [1, 1]
    for rival in ({"label": "money"}, {"skip": True}, {}, {"replaces": "other"}):
        assert 'answered "pets"' in error_of(send(**rival), 409)["message"]
    assert error_of(send(label="Pets"), 400)["param"] == "label"
    assert error_of(send(label="pets", row_key="key-0"), 400)["param"] == "row_key"
    assert error_of(api.http.post(f"{path}/batch"), 400)["code"] == "too_few_labels"
    assert send(replaces="pets").json()["next_rows"][0]["row_key"] == first

    for label in ("=new", "PETS"):
        assert api.post(f"{path}/labels", label=label)["labels"] == [*WORDS, "=new"]
    send(label="=new")
    send(row_key=second, skip=True)
    wait_until(lambda: api.get(path)["status"] == "finished", "its end")
    assert api.get(f"{path}/answers/{first}")["label"] == "=new"
    for query in ({}, {"answers": 2}):
        assert "1 in all" in error_of(api.http.delete(path, params=query), 409)["message"]
    checked(api.http.delete(path, params={"answers": 1}))
    assert error_of(api.http.get(path), 404)["code"] == "review_not_found"


def test_it_goes_on_from_a_downloaded_file_and_a_column_of_answers(api):
    texts, first = list(TABLE)[:12], start_review(api, as_csv(list(TABLE)[:6]), labels=None, scale="-1-1")
    for row, label in zip(next_rows(api, first), ["-1", "0", "1"], strict=False):
        api.post(f"{first}/answers", row_key=row["row_key"], label=label)
    known = upload(api, api.http.get(f"{first}/answers").content, "a.review.csv").json()["id"]
    content = "text;score\n" + "".join(f"{text};{'1' * (text in texts[9:])}\n" for text in texts)
    path = start_review(api, content, labels=None, scale="-1-1", known=[known], gold="score")
    offered = {row["text"] for row in next_rows(api, path)}
    assert offered == {*texts[:9]} - {row["text"] for row in downloaded(api, first)}
    assert downloaded(api, path) == [{n: own for n, own in row.items() if n != "id"} for row in downloaded(api, first)]
    assert studied(api, path)["figures"]["known_answers"] == 6

    def refusal(content=content, **dataset):
        file_id, fields = upload(api, content, "t.csv").json()["id"], {"learn": "text", "labels": ["a", "b"]}
        body = {"input_file_id": file_id, "dataset": fields | dataset}
        return error_of(api.http.post("/v1/reviews", json=body), 400)["message"]

    assert "a.review.csv, line 2 has the answer" in refusal(known=[known])
    assert "no column `body`" in refusal(learn="body")
    assert "is a language model" in refusal(encoder=api.model)
    assert "line 3" in refusal("id,text\n1,a\n2,b,c\n")


def test_a_bad_line_far_down_is_named(api):
    path = start_review(api, as_csv(TABLE) + as_csv(TABLE) + "1,a,b\n")
    assert "line 303" in wait_until(lambda: api.get(path)["problem"], "the problem")


def test_answers_outlast_a_kill_and_retention(tmp_path, tiny_encoder, postgres_server):
    with closing(Service(tmp_path, model=tiny_encoder, database_url=postgres_server.new_database())) as api:
        path = start_review(api, as_csv(TABLE))
        rows = answer_rows(api, path, 10)
        api.http.headers["Connection"] = "close"
        api.get("/health")
        *_, serving = (process for process in api.process.family() if "api" in process.cmdline())
        serving.kill()
        wait_until(lambda: not is_alive(serving), "the API to go")
        retention.delete_old_jobs_and_files(api.database, 0)
        retention.delete_old_cells(api.database, 0)
        retention.free_unwanted(api.database)
        rows += answer_rows(api, path, 25)  # more than were chosen before
        assert [row["row_key"] for row in downloaded(api, path)] == [row["row_key"] for row in rows]
        assert len({row["row_key"] for row in rows}) == 35 and "Traceback" not in api.log
