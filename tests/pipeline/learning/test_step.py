import base64
import json
import random

import pytest

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import validate
from promptmill.files.writer import write_rows
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.spec import parse_recipe
from tests.pipeline.driving import bag_of_words, drive, drive_dataset

TOPICS = ["ash", "elm", "oak"]


def table(count=300, known=0, purity=0.75):
    chance, rows = random.Random(0), []
    for number in range(count):
        topic = chance.choice(TOPICS)
        words = (
            f"{topic if chance.random() < purity else chance.choice(TOPICS)}{chance.randrange(4)}" for _ in range(5)
        )
        rows.append({"text": f"{' '.join(words)} {number}", "truth": topic, "team": topic if number < known else ""})
    return rows


def teacher(request):
    labels, text = request["questions"][0]["labels"], request["prompt"]
    counts = [text.count(topic) for topic in TOPICS]
    return {"text": "", "finish_reason": "stop", "label_logprobs": [2.0 * n - 11 for n in counts[: len(labels)]]}


def learn(tmp_path, rows, learn, *, fields=None, **options):
    step = {"into": "label", "learn": {"text": "text", **learn}, **(fields or {})}
    run = drive(tmp_path, {"steps": [{"decide": step}]}, rows, model=teacher, **options)
    return run, run.state["reports"]["decide label"]


def kept(run, name):
    return json.loads(run.blocks[f"kept {name} of decide label"][-1])[0]


def accuracy(run):
    return sum(row["label"] == row["truth"] for row in run.rows) / len(run.rows)


def asked(run):
    return {request["prompt"] for request in run.requests if "questions" in request}


TAUGHT = {"prompt": "{{ text }}", "labels": TOPICS}


def test_known_answers_label_every_row_without_a_language_model(tmp_path):
    rows = table(known=60)
    rows[0]["team"], rows[70]["text"], rows[71]["text"] = f" {rows[0]['team'].upper()}", rows[0]["text"] + " ", ""
    run = drive_dataset(tmp_path, rows, learn="text", gold="team")
    assert list(run.rows[0])[3:] == ["output", "confidence", "decided_by"] and not asked(run)
    assert [row["decided_by"] for row in run.rows[69:72]] == ["learner", "known", None]
    assert run.rows[70]["output"] == run.rows[0]["output"] == rows[0]["truth"]
    report = run.state["reports"]["decide output"]
    assert report["learning"]["decided_by"] == {"known": 61, "learner": 238} and list(report["counts"]) == TOPICS
    share = sum(row["output"] == row["truth"] for row in run.rows[72:]) / 228
    assert share > 0.8 and abs(report["gold"]["plain"]["accuracy"] - share) < report["gold"]["plain"]["margin"]
    assert run.steps[0]["failed"] == {"empty_text": 1}


def test_a_model_teaches_within_its_limit_and_kills_change_nothing(tmp_path):
    fields = TAUGHT | {"calibrate": True, "gold": "team"}
    run, report = learn(tmp_path, table(known=10), {"ask": 40, "review": 10}, fields=fields)
    assert len(asked(run)) <= 40 and accuracy(run) > 0.8 and report["learning"]["model"]["gold"]["known_rows"] >= 8
    assert {row["text"] for row in run.rows if row["label_by"] == "model"} == asked(run) - {
        row["text"] for row in run.rows[:10]
    }
    again, same = learn(tmp_path, table(known=10), {"ask": 40, "review": 10}, fields=fields, kills=0.05, timing=1)
    assert (again.rows, same, kept(again, "review")) == (run.rows, report, kept(run, "review"))


def test_a_certificate_sends_unsure_rows_to_the_model(tmp_path):
    run, report = learn(tmp_path, table(1500, purity=0.3), {"ask": 20, "agreement": 0.9}, fields=TAUGHT)
    cut = report["learning"]["certificate"]["confidence_cut"]
    assert all(row["label_confidence"] >= round(cut, 6) for row in run.rows if row["label_by"] == "learner")
    agreed = sum(row["label"] == max(TOPICS, key=row["text"].count) for row in run.rows)
    assert agreed >= 0.9 * 1500 and 510 < report["learning"]["decided_by"]["model"] < 1400
    assert any("Nobody has checked" in warning for warning in report["warnings"])


def test_yes_or_no_and_scales_give_numbers(tmp_path):
    rows = [row | {"team": row["team"] and str(row["truth"] == "ash")} for row in table(known=40)]
    run, _ = learn(tmp_path, rows, {"ask": 10}, fields={"prompt": "{{ text }}", "gold": "team"})
    assert sum((row["label"] > 0.5) == (row["truth"] == "ash") for row in run.rows) > 240
    rows = [row | {"team": row["team"] and TOPICS.index(row["truth"]) + 1.0} for row in table(known=40)]
    run, report = learn(tmp_path, rows, {}, fields={"scale": "1-4", "gold": "team", "probabilities": True})
    assert sum(abs(row["label"] - TOPICS.index(row["truth"]) - 1) for row in run.rows) / 300 < 0.4
    assert 'No answer has the score "4"' in report["warnings"][0] and run.rows[-1]["label_p_4"] == 0


def test_the_review_loop_and_a_learner_for_tomorrows_rows(tmp_path):
    known, seen = [], set()
    for number in range(3):
        run, report = learn(tmp_path, table(), {"review": 20, "known": known})
        assert all(row["label"] for row in run.rows) if number else not any(row["label"] for row in run.rows)
        review = kept(run, "review")
        keys = {row["row_key"] for row in review}
        assert len(keys) == 20 and seen.isdisjoint(keys)
        with (tmp_path / f"{number}.csv").open("wb") as stream:
            write_rows(stream, "csv", [row | {"known": row["truth"]} for row in review])
        known, seen = [*known, f"{number}.csv"], seen | keys
    assert report["learning"]["figures"]["accuracy"]["rows"] == 8 and accuracy(run) > 0.8

    (tmp_path / "learner").write_bytes(base64.b64decode(kept(run, "learner")))
    later, report = learn(
        tmp_path, table(400, known=400)[300:] + table(), {"learner": "learner"}, fields={"gold": "team"}
    )
    pairs = zip(run.rows, later.rows[100:], strict=True)
    assert all(before == after for before, after in pairs if before["label_by"] == "learner")
    assert report["gold"]["known_rows"] == 100 and report["learning"]["is_measured_here"]
    with pytest.raises(RequestError, match="made with the encoder e, and cannot read the vectors of other"):
        learn(tmp_path, table(), {"learner": "learner", "model": "other"}, encoder=lambda text: -bag_of_words(text))
    with pytest.raises(RequestError, match="other labels than those asked for"):
        learn(tmp_path, table(), {"learner": "learner"}, fields={"labels": ["ash", "fir"]})


def test_one_known_label_stops_the_run_unless_rows_are_to_be_reviewed(tmp_path):
    rows = [row | {"team": {0: "ash", 1: "ashh"}.get(number, "")} for number, row in enumerate(table(30))]
    fields = {"gold": "team", "labels": TOPICS}
    with pytest.raises(RequestError, match=r'Every answer is "ash".*none of the labels.*"ashh" \(line 2\)'):
        learn(tmp_path, rows, {}, fields=fields)
    run, report = learn(tmp_path, rows, {"review": 5}, fields=fields)
    assert "Every answer is" in report["warnings"][1] and "team" not in kept(run, "review")[0]


def test_gold_at_the_top_of_a_sorted_file_is_called_out(tmp_path):
    rows = sorted(table(), key=lambda row: row["truth"])
    rows = [row | {"team": row["truth"] * (number < 130)} for number, row in enumerate(rows)]
    assert "unlike the others" in learn(tmp_path, rows, {}, fields={"gold": "team"})[1]["warnings"][0]


def test_it_goes_with_conditions_targets_and_dry_runs(tmp_path):
    step = {"into": "label", "learn": {"text": "{{ text }}!", "ask": 20}, "when": "truth != 'oak'", **TAUGHT}
    run = drive(tmp_path, {"steps": [{"decide": step}], "target": 50}, table(), model=teacher)
    assert len(run.rows) == 50 and all((row["label"] is None) == (row["truth"] == "oak") for row in run.rows)
    run = drive(tmp_path, {"steps": [{"decide": step}], "dry_run": True}, table(), model=teacher)
    assert len(asked(run)) == 8


def test_the_model_passes_its_tests_before_it_teaches(tmp_path):
    fields = TAUGHT | {"tests": [{"is": topic, "row": {"text": topic}} for topic in TOPICS]}
    assert accuracy(learn(tmp_path, table(60), {"ask": 20}, fields=fields, kills=0.1)[0]) > 0.6
    fields["tests"][0]["is"] = "elm"
    with pytest.raises(RequestError, match="cannot tell its tests apart"):
        learn(tmp_path, table(60), {"ask": 20}, fields=fields)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"review": 5}, "`review` needs `learn`"),
        ({"learn": "text"}, "`learn` needs answers"),
        ({"learn": "text", "template": "{{ text }}"}, "needs `labels` or `scale`"),
        ({"learn": "{{ text }} {{ Team }}", "gold": "team"}, "shown the answers"),
        ({"learn": "text", "learner": "a", "ask": 5, "labels": TOPICS}, "learns nothing more"),
        ({"learn": "text", "gold": "team", "target": 5}, "cannot go with `learn`"),
    ],
)
def test_fields_that_contradict_each_other_are_refused(fields, cause):
    with pytest.raises(RequestError, match=cause):
        validate(DatasetSpec, fields)


def test_a_step_without_a_prompt_refuses_what_only_a_model_would_use():
    for fields in ({"calibrate": True, "learn": "text"}, {"learn": {"text": "text", "ask": 5}}):
        with pytest.raises(RequestError, match="needs a prompt"):
            parse_recipe({"steps": [{"decide": {"into": "label", "gold": "team", **fields}}]})
