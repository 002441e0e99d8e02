import csv
import json

import pytest

import promptmill
from tests.api.helpers import error_of
from tests.harness.commands import read_lines

ROWS = [{"text": f"{'abc'[row % 3] * 4} {row}", "truth": "xyz"[row % 3]} for row in range(30)]


@pytest.fixture
def cli(offline, encoder_service):
    return lambda *arguments, **options: offline(*arguments, "--server", encoder_service.url, **options)


def fill(path, answer):
    with path.open(newline="") as stream:
        rows = [row | {"known": answer(row)} for row in csv.DictReader(stream)]
    with path.open("w", newline="") as stream:
        (writer := csv.DictWriter(stream, list(rows[0]), delimiter=";")).writeheader()
        writer.writerows(rows)


def test_the_review_loop_never_loses_an_answer(cli, write, folder):
    command, review = (
        ["run", source := write(ROWS), "-o", "out.jsonl", "--learn", "text"],
        folder / "out.jsonl.review.csv",
    )
    assert "--known out.jsonl.review.csv" in cli(*command, "--review", 15).stderr
    assert {path.name for path in folder.iterdir()} == {source, review.name}
    fill(review, lambda row: "x")
    assert 'Every answer is "x"' in cli(*command, "--known", review.name, code=2).stderr
    assert not (folder / "out.jsonl").exists()

    review.unlink()
    cli(*command, "--review", 15)
    fill(review, lambda row: row["truth"])
    filled = review.read_bytes()
    assert "Its accuracy, on 3 held-out rows" in cli(*command, "--known", review.name, "--review", 5).stderr
    assert review.read_bytes() == filled and len((folder / "out.jsonl.review-2.csv").read_text().splitlines()) == 6
    assert json.loads((folder / "out.jsonl.manifest.json").read_text())["steps"][0]["generated"] == 0
    assert "would overwrite" in cli(*command[:3], review.name, *command[4:], "--known", review.name, code=2).stderr

    cli(*command[:3], "again.jsonl", *command[4:], "--learner", "out.jsonl.learner.safetensors")
    pairs = zip(read_lines(folder / "out.jsonl"), read_lines(folder / "again.jsonl"), strict=True)
    assert [first == again for first, again in pairs if first["decided_by"] == "learner"] == [True] * 15
    assert "Invalid --learner" in cli(*command, "--learner", source, code=2).stderr


def test_answers_in_the_wrong_column_are_not_lost(cli, write, folder):
    rows, review = [row | {"team": None} for row in ROWS], folder / "out.jsonl.review.csv"
    command = ["run", write(rows), "-o", "out.jsonl", "--learn", "text", "--review", 15]
    cli(*command)
    assert "team" not in review.read_text()
    review.write_bytes(edited := review.read_bytes().replace(b'"x"', b'"my own answer"'))
    cli(*command)
    assert review.read_bytes() == edited and (folder / "out.jsonl.review-2.csv").exists()


def test_a_review_file_that_nobody_has_touched_is_replaced(cli, write, folder):
    rows = [row | {"team": row["truth"] if number < 12 else None} for number, row in enumerate(ROWS)]
    command = ["run", write(rows), "-o", "out.jsonl", "--learn", "text"]
    for _ in range(2):  # it waits for answers, so there is no manifest
        cli(*command[:3], "waits.jsonl", *command[4:], "--review", 15)
    for count in (3, 5):
        cli(*command, "--gold", "team", "--review", count)
    assert {path.name for path in folder.glob("*.csv")} == {"waits.jsonl.review.csv", "out.jsonl.review.csv"}
    assert len((folder / "out.jsonl.review.csv").read_text().splitlines()) == 6


def test_over_http_files_are_ids_and_a_model_can_teach(encoder_service):
    service, content = encoder_service, "".join(json.dumps(row) + "\n" for row in ROWS)
    file_id = service.http.post("/v1/files", data={"purpose": "batch"}, files={"file": ("r.jsonl", content)}).json()[
        "id"
    ]
    dataset = {"learn": "text", "labels": ["1", "2"], "template": "{{ text }}", "ask": 10, "calibrate": True}
    refused = service.http.post(
        "/v1/batches", json={"input_file_id": file_id, "dataset": dataset | {"known": __file__}}
    )
    assert error_of(refused, 400)["code"] == "file_not_found"
    batch = service.batch_result(
        service.post("/v1/batches", input_file_id=file_id, dataset=dataset | {"seed": 0})["id"]
    )
    path = f"/v1/batches/{batch['id']}"
    assert service.get(f"{path}/labels")["learning"]["decided_by"] == {"model": 10, "learner": 20}
    assert b"promptmill_learner" in service.http.get(f"{path}/learner").content
    assert error_of(service.http.get(f"{path}/review"), 404)["code"] == "review_not_found"


def test_python_learns_and_saves_the_files(encoder_service, folder):
    rows = [row | {"team": row["truth"] if number < 12 else None} for number, row in enumerate(ROWS)]
    with promptmill.connect(encoder_service.url) as mill:
        labelled = mill.decide(rows, into="label", gold="team", learn={"text": "text", "review": 3})
        assert [row["label_by"] for row in labelled] == ["known"] * 12 + ["learner"] * 18
        assert mill.last_report["gold"]["known_rows"] == 12
        assert mill.save_learning("out") == {"learner": "out.learner.safetensors", "review": "out.review.csv"}


def test_a_dry_run_forecasts_both_ways(cli, write, monkeypatch):
    monkeypatch.setattr("promptmill.client.dry_run._WORTH_LEARNING_ROWS", 30)
    command = ["run", write(ROWS), "--dry-run", "--labels", "1,2", "--template", "{{ truth }} or {{ text }}?"]
    said = cli(*command, "--learn", "text", "--ask", 10).stdout
    assert "for 30 vectors and 10 answers" in said and "Asking the model about every row" in said
    said = cli(*command).stdout
    assert "Forecast: " in said and "Learning with --learn text: about" in said
