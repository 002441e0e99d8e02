import csv
import json

import pytest

from tests.api.helpers import batch_line, error_of
from tests.harness.commands import read_lines

LABELS = ["--labels", "1,2,3"]


def tickets(count=12):
    return [
        {"prompt": f"Ticket {row} " + "abc"[row % 3] * row, "known": " 123x"[row % 5], "choices": 7}
        for row in range(count)
    ]


def manifest(folder, name="out.jsonl"):
    return json.loads((folder / f"{name}.manifest.json").read_text())


def test_changing_gold_or_calibrate_generates_nothing_again(cli, service, write, folder):
    command = ["run", write(tickets()), "-o", "out.jsonl", *LABELS]
    assert "label mass is low" in cli(*command).stderr
    plain, first = read_lines(folder / "out.jsonl"), manifest(folder)
    for row in plain:
        shares = {label: row[f"p_{label}"] for label in "123"}
        assert sum(shares.values()) == pytest.approx(1, abs=1e-5)
        assert row["confidence"] == shares[row["output"]] == max(shares.values())
    totals = service.get("/v1/stats")["totals"]

    said = cli(*command, "--gold", "Known", "--calibrate").stderr
    assert "Accuracy on 7 known rows" in said
    assert "cross-validated" in said
    assert 'line 5: "x"' in said
    calibrated = read_lines(folder / "out.jsonl")
    assert [row["p_1"] for row in calibrated] != [row["p_1"] for row in plain]
    assert [row["label_mass"] for row in calibrated] == [row["label_mass"] for row in plain]
    assert manifest(folder)["labels"]["calibration"] == "gold"
    assert service.file_lines(service.batch(first["batch_id"])["output_file_id"]) == calibrated

    cli(*command)
    assert read_lines(folder / "out.jsonl") == plain
    assert manifest(folder)["batch_id"] == first["batch_id"]
    assert service.get("/v1/stats")["totals"] == totals

    unknown = service.http.post(f"/v1/batches/{first['batch_id']}/calibration", json={"gold": "knwon"})
    assert "Did you mean `known`" in error_of(unknown, 400)["message"]


def test_a_submitted_scale_keeps_its_calibration_and_its_failed_rows(cli, write, folder):
    rows = [{"prompt": "word " * 5000, "Confidence": "high"}, *tickets(3)]
    submitted = cli("submit", write(rows), "--scale", "1-3", "--calibrate", "--temperature", 0, "--json")
    assert "--temperature has no effect" in submitted.stderr
    said = cli("results", json.loads(submitted.stdout)["id"], "--wait", "-o", "out.csv", code=1).stderr
    assert "only 3 of its answers" in said
    with (folder / "out.csv").open(newline="") as stream:
        failed, *scored = csv.DictReader(stream)
    assert (failed["Confidence"], failed["gen_output"], failed["gen_p_1"]) == ("high", "", "")
    for row in scored:
        expected = sum(level * float(row[f"gen_p_{level}"]) for level in (1, 2, 3))
        assert float(row["gen_output"]) == pytest.approx(expected, abs=1e-4)


def test_choices_warn_when_one_takes_every_row(cli, write, folder):
    said = cli("run", write([{"prompt": "Pick."}] * 10), "-o", "out.jsonl", "--choices", "1,longer").stderr
    assert "Rows by label: 1: 10, longer: 0." in said
    assert '"1" took 100% of the rows' in said
    assert "Try --labels" in said


def test_a_missing_gold_column_stops_the_run_before_it_starts(offline, write):
    result = offline("run", write(tickets()), "-o", "out.jsonl", *LABELS, "--gold", "truth", code=2)
    assert "no column `truth`" in result.stderr


def test_a_dry_run_reports_the_labels_of_its_sample(cli, write):
    command = ["run", write(tickets()), "--dry-run", *LABELS, "--gold", "known", "--calibrate"]
    report = json.loads(cli(*command, "--json").stdout)
    assert report["labels"]["gold"]["known_rows"] == 7
    assert report["examples"][0]["confidence"] == report["examples"][0][f"p_{report['examples'][0]['output']}"]
    assert (report["forecast"]["answers"], report["forecast"]["generated_tokens"]) == (12, 0)
    assert "Accuracy on 7 known rows" in cli(*command).stdout


def test_a_batch_file_of_decisions(cli, write, folder):
    body = {"input": "It broke.", "questions": [{"type": "predicate", "instructions": "Bad?"}] * 2}
    name = write([json.loads(batch_line(row, body, "/v1/decisions")) for row in range(2)])
    assert json.loads(cli("run", name, "--dry-run", "--json").stdout)["forecast"]["answers"] == 2
    cli("run", name, "-o", "out.jsonl")
    assert [len(line["response"]["body"]["answers"]) for line in read_lines(folder / "out.jsonl")] == [2, 2]
