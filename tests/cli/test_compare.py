"""`promptmill compare`, on real services."""

import json

import pytest

from tests.harness.commands import read_lines
from tests.harness.processes import promptmill
from tests.harness.seeds import own_seed

ROWS = [{"text": f"[b]text {index}\x1b", "known": "xy"[index % 2]} for index in range(8)]


def test_labels_are_scored_as_a_run_scores_them(cli, write, folder):
    shared = (write(ROWS), "--labels", "x,y", "--gold", "known")
    templates = ["{{ text }}", "Which? {{ text }}"]
    both = ("compare", *shared, "--template", templates[0], "--template", templates[1])
    report = json.loads(cli(*both, "--json").stdout)
    for side, template in enumerate(templates):
        manifest = json.loads(cli("run", *shared, "--template", template, "-o", "out.jsonl", "--json").stdout)
        assert report["sides"][side]["settings"] == {"template": template}
        assert report["scores"][side]["accuracy"] == manifest["labels"]["gold"]["plain"]["accuracy"]
        labels = [row["answers"][side]["text"] for row in report["rows"]]
        assert labels == [row["guess"] for row in read_lines(folder / "out.jsonl")]
    shown = cli(*both).stdout
    assert "[b]text 0\\x1b" in shown and "95% interval" in shown and report["verdict"] in shown


def test_sides_that_differ_in_nothing_that_matters_give_the_same_samples(cli, write):
    flags = ("--temperature", 1, "--max-tokens", 6, "--seed", own_seed(), "--top-k", 0, "--top-k", -1)
    rows = [*ROWS, {"text": ""}]
    report = json.loads(cli("compare", write(rows), "--prompt-column", "text", *flags, "--json", code=1).stdout)
    assert (report["same_rows"], report["scores"]) == (8, None)
    assert len({row["answers"][0]["text"] for row in report["rows"]}) == 9
    assert [side["failed_rows"] for side in report["sides"]] == [1, 1] and "line 9" in report["notices"][-1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--template", "{{ text }}"], "Both sides are the same"),
        (["--template", "{{ text }}", "--template", "{{ txet }}"], "--template of side B: there is no column `txet`"),
        (["--system", "a", "--system", ""], "Pass --prompt-column or --template"),
        (["--template", "a", "--template", "b", "--gold", "knwon"], "Invalid --gold: there is no column"),
        (["--model", "a", "--model", ""], "--model is empty"),
        (["--model", "a", "--model", "b", "--model", "c"], "--model is given 3 times"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(offline, write, flags, cause):
    assert cause in offline("compare", write(ROWS), *flags, code=2).stderr


def test_conversations_and_a_rows_own_settings_get_the_answers_of_a_run(cli, write, folder):
    rows = [{"prompt": "Hi.", "max_tokens": 2}, {"messages": [{"role": "user", "content": "Hi you."}], "max_tokens": 5}]
    shared = (write(rows), "--temperature", 0, "--ignore-eos")
    report = json.loads(cli("compare", *shared, "--system", "a", "--system", "b", "--json").stdout)
    cli("run", *shared, "--system", "b", "-o", "out.jsonl")
    written = read_lines(folder / "out.jsonl")
    assert [row["answers"][1]["text"] for row in report["rows"]] == [row["output"] for row in written]
    assert [row["completion_tokens"] for row in written] == [2, 5]


def test_each_side_has_its_own_answer(cli, write):
    flags = ("--prompt-column", "text", "--ignore-eos", "--max-tokens", 16, "--max-tokens", 2, "--json")
    report = json.loads(cli("compare", write(ROWS), *flags).stdout)
    assert report["same_rows"] == 0
    assert all(len(row["answers"][0]["text"]) > len(row["answers"][1]["text"]) for row in report["rows"])


def test_rows_with_a_known_answer_are_drawn_first(cli, write):
    rows = [{"text": f"text {index}", "known": "x" if index % 20 == 7 else None} for index in range(100)]
    flags = ("--labels", "x,y", "--gold", "known", "--template", "{{ text }}", "--template", "Say {{ text }}")
    report = json.loads(cli("compare", write(rows), *flags, "--rows", 5, "--json").stdout)
    assert report["known_rows"] == 5


def test_two_models_are_started_and_compared(write, folder, tiny_model, other_tiny_model):
    flags = ("--model", tiny_model, "--model", other_tiny_model, "--template", "{{ text }}", "--max-tokens", "4")
    settings = {"threads": 1, "workers": 1, "data_dir": folder / "data"}
    ended = promptmill("compare", write(ROWS), *flags, "--rows", "3", "--json", settings=settings)
    assert ended.returncode == 0, ended.stderr
    report = json.loads(ended.stdout)
    assert [side["model"] for side in report["sides"]] == [str(tiny_model), str(other_tiny_model)]
    assert (len(report["rows"]), report["input_rows"]) == (3, 8)
    assert report["same_rows"] < 3  # two answers can both be empty
