"""Recipes from the command line, on real services, and what their cache saves."""

import json
import re
import shutil

import pytest
import yaml
from tokenizers import Tokenizer

from tests.harness.commands import read_lines
from tests.harness.processes import promptmill
from tests.harness.seeds import own_seed

DOCS = [
    {"path": f"{name}.md", "text": f"# {name}\n\n" + f"The {name} grows here. " * 6} for name in ("ash", "elm", "fir")
]


@pytest.fixture
def recipe():
    """With a seed of its own, so that no test finds another's cells."""
    context = {"context": "{{ passage }}"}
    return {
        "seed": own_seed(),
        "defaults": {"max_tokens": 8, "temperature": 1.0},
        "steps": [
            {"chunk": {"column": "text", "into": "passage", "tokens": 90}},
            {"generate": {"into": "question", "prompt": "Ask.", "samples": 2, "regex": "[a-z]{5}", **context}},
            {"generate": {"into": "answer", "prompt": "{{ question }}", "min_tokens": 4, **context}},
            {"keep": "question < 'n'"},
        ],
        "output": {"messages": [{"user": "{{ question }}"}, {"assistant": "{{ answer }}"}], "columns": ["path"]},
        "keep_cut_off": True,
    }


@pytest.fixture
def make(cli, folder, write):
    """Returns the manifest."""

    def made(recipe, rows=DOCS, *flags, code=0):
        (folder / "r.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
        inputs = [write(rows)] if rows else []
        return json.loads(
            cli("run", *inputs, "--recipe", "r.yaml", "-o", "out.jsonl", "--json", *flags, code=code).stdout
        )

    return made


def generated(manifest):
    return [step["generated"] for step in manifest["steps"] if step["generated"] + step["reused"]]


def test_only_what_changed_is_generated_again(make, recipe, folder):
    first = make(recipe)
    cells, rows = first["steps"][1]["rows_out"], read_lines(folder / "out.jsonl")
    assert cells >= 12 and generated(first) == [cells, cells]
    assert len(rows) + len(read_lines(folder / "out.jsonl.rejected.jsonl")) == cells

    reordered = make(recipe, DOCS[:0:-1])
    assert generated(reordered) == [0, 0]
    assert read_lines(folder / "out.jsonl") == [
        row for doc in DOCS[:0:-1] for row in rows if row["path"] == doc["path"]
    ]
    assert generated(make(recipe, [{"path": "new.md", "text": "New."}, *DOCS])) == [2, 2]

    recipe["steps"][2]["generate"]["prompt"] = "Answer: {{ question }}"
    assert generated(make(recipe)) == [0, cells]
    assert generated(make(recipe, DOCS, "--top-k", 5)) == [cells, cells]


def test_a_higher_limit_reruns_only_the_answers_that_were_cut_off(make, recipe, folder):
    step = {"into": "a", "prompt": "{{ n }}", "stop": list("aeiou"), "temperature": 1.0}
    sample = {"sample": {"rows": 40, "columns": {"n": {"min": 1, "max": 10**6}}}}

    def run(max_tokens):
        manifest = make(
            {"seed": recipe["seed"], "steps": [sample, {"generate": step | {"max_tokens": max_tokens}}]}, None
        )
        return generated(manifest)[0], manifest["counts"]["cut_off"], read_lines(folder / "out.jsonl")

    _, cut_off, short = run(20)
    again, _, longer = run(40)
    assert 0 < cut_off == again < 40
    assert sum(before != after for before, after in zip(short, longer, strict=True)) <= cut_off
    assert run(20) == (0, cut_off, short)
    lower, cut_off_lower, _ = run(3)
    assert lower == cut_off_lower < 40


def test_pieces_fit_the_workers_tokenizer(make, folder, tiny_model):
    make({"steps": [{"chunk": {"column": "text", "into": "piece", "tokens": 30}}]})
    tokenizer = Tokenizer.from_file(str(tiny_model / "tokenizer.json"))
    sizes = [len(tokenizer.encode(row["piece"], add_special_tokens=False)) for row in read_lines(folder / "out.jsonl")]
    assert 15 < max(sizes) <= 30


def test_a_target_is_met_exactly_and_is_free_the_second_time(make, recipe, folder):
    manifest = make(recipe, DOCS[:1], "--target", 12)
    written = (folder / "out.jsonl").read_bytes()
    assert len(written.splitlines()) == manifest["steps"][-1]["rows_out"] == 12
    assert generated(make(recipe, DOCS[:1], "--target", 12)) == [0, 0]
    assert (folder / "out.jsonl").read_bytes() == written
    assert make(recipe, DOCS[:1], "--target", 12, "--max-attempts", 12, code=1)["counts"]["shortfall"] > 0


def test_a_dry_run_forecasts_the_whole_and_its_cells_are_reused(make, cli, recipe, folder):
    rows = [{"path": str(index), "text": f"Text {index}."} for index in range(20)]
    report = make(recipe, rows, "--dry-run")
    assert not (folder / "out.jsonl").exists()
    assert {"passage", "question", "answer", "messages"} <= report["examples"][0].keys()
    assert report["forecast"]["cells"] == 80 and report["forecast"]["seconds"] is not None
    assert generated(make(recipe, rows)) == [32, 32]


def test_a_row_that_the_model_refuses_is_rejected_with_its_cause(make, recipe, folder):
    rows = [{"text": "Short."}, {"text": "Long. " * 5000}, {"text": "a\x00b"}]
    step = {"generate": {"into": "a", "prompt": "{{ text }}", "max_tokens": 2}}
    manifest = make({"seed": recipe["seed"], "steps": [step]}, rows, code=1)
    assert [row["text"] for row in read_lines(folder / "out.jsonl")] == ["Short."]
    rejected = read_lines(folder / "out.jsonl.rejected.jsonl")
    assert [(row["step"], row["reason"]) for row in rejected] == [
        ("generate a", "context_length_exceeded"),
        ("generate a", "invalid_value"),
    ]
    assert manifest["errors"][0]["first"] == "line 2, generate a"


def test_flags_that_a_recipe_cannot_use_are_refused(cli, folder, write):
    (folder / "r.yaml").write_text("steps: [keep: text is defined]")
    run = ("run", write(DOCS), "--recipe", "r.yaml", "-o")
    assert "--template does not go with --recipe" in cli(*run, "o.jsonl", "--template", "x", code=2).stderr
    assert "output.messages" in cli(*run, "o.jsonl", "--format", "chat", code=2).stderr
    assert "overwrite the input" in cli(*run, "r.yaml", "--format", "jsonl", code=2).stderr
    batch_id = cli("submit", *run[1:4], "--wait").stdout.strip()
    cli("results", batch_id, "-o", "o.csv")
    assert (folder / "o.csv").read_text().startswith('"path","text"') and (folder / "o.csv.card.md").exists()


def test_runs_share_a_cache_that_never_serves_another_variant(recipe, folder, write, tiny_model, monkeypatch):
    model, source = shutil.copytree(tiny_model, folder / "model"), write(DOCS)
    (folder / "r.yaml").write_text(yaml.safe_dump(recipe))

    def run(*flags, data="data"):
        settings = {"model": model, "threads": 1, "workers": 1, "data_dir": folder / data}
        ended = promptmill("run", source, "--recipe", "r.yaml", "-o", "out.jsonl", "--json", *flags, settings=settings)
        assert ended.returncode == 0, ended.stderr
        files = [(folder / f"out.jsonl{ending}").read_bytes() for ending in ("", ".rejected.jsonl", ".card.md")]
        return generated(json.loads(ended.stdout)), files

    cells, files = run()
    assert run() == ([0, 0], files)
    assert run("--precision", "bf16")[0] == cells
    config = json.loads((model / "tokenizer_config.json").read_text())
    (model / "tokenizer_config.json").write_text(json.dumps(config | {"chat_template": "!" + config["chat_template"]}))
    assert run()[0] == cells
    (folder / "sitecustomize.py").write_text("import promptmill.models.arithmetic as a\na.ARITHMETIC_REVISION += 1\n")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    assert run("--limit", "9")[0] == cells  # a new run, as a finished one keeps its rows


def test_a_recipe_without_a_model_step_needs_no_model(folder, write):
    (folder / "r.yaml").write_text("steps: [keep: path != 'elm.md']")
    settings = {"model": folder / "no-such-model", "data_dir": folder / "data"}
    ended = promptmill("run", write(DOCS), "--recipe", "r.yaml", "-o", "out.jsonl", settings=settings)
    assert ended.returncode == 0, ended.stderr
    assert read_lines(folder / "out.jsonl") == DOCS[::2]


def test_split_files_load_by_their_card_and_pass_through_a_chat_template(make, folder, service, monkeypatch):
    import datasets
    from transformers import AutoTokenizer

    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)
    rows = [{"kind": kind, "text": "Hi", "page": page} for kind, page in (("a", None), ("a", None), ("../B c", 3))]
    steps = [
        {"group": {"columns": ["kind", "page"], "collect": {"text": "texts"}}},
        {"reduce": {"column": "texts", "into": "gist", "prompt": "Sum up: {{ texts }}"}},
        {"converse": {"into": "chat", "start": "{{ gist }}", "user": "Ask.", "turns": 2}},
    ]
    output = {"messages": "chat", "columns": ["page"], "split_by": "kind"}
    recipe = {
        "defaults": {"max_tokens": 6, "regex": "[a-z]{3}", "temperature": 0},
        "keep_cut_off": True,
        "steps": steps,
        "output": output,
    }
    make(recipe, [*rows, {"kind": "gone", "text": "Hi", "page": 1}])
    assert (folder / "out.gone.jsonl").exists()
    manifest = make(recipe, [rows[0] | {"kind": "A"}, *rows[2:]])
    assert manifest["splits"] == [{"value": "A", "name": "A", "rows": 1}, {"value": "../B c", "name": "B_c", "rows": 1}]
    assert sorted(path.name for path in folder.glob("out*jsonl")) == ["out.A.jsonl", "out.B_c.jsonl"]

    shutil.copy(folder / "out.jsonl.card.md", folder / "README.md")
    loaded = datasets.load_dataset(str(folder), cache_dir=folder / "cache")
    assert {name: split.to_list() for name, split in loaded.items()} == {
        name: read_lines(folder / f"out.{name}.jsonl") for name in ("A", "B_c")
    }
    tokenizer = AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    text = tokenizer.apply_chat_template(loaded["B_c"][0]["messages"], tokenize=False)
    assert re.findall(r"<\|im_start\|>(\w+)", text) == ["system", *["user", "assistant"] * 2]
    refusal = service.http.get(f"/v1/batches/{manifest['batch_id']}/export", params={"split": "B_c"})
    assert refusal.status_code == 400 and "../B c" in refusal.text


def test_a_test_set_is_neither_replaced_nor_removed(make, cli, write, folder):
    rows, split = [{"q": "a", "part": "train"}, {"q": "b", "part": "test"}], {"output": {"split_by": "part"}}
    make({"steps": [{"distinct": {"column": "q"}}]} | split, rows)
    kept = (test_set := folder / "out.test.jsonl").read_bytes()
    against = {"steps": [{"distinct": {"column": "q", "against": {"file": test_set.name}}}]}
    (folder / "r.yaml").write_text(json.dumps(against | split))
    source = write([*rows, {"q": "c", "part": "test"}])
    assert "would overwrite" in cli("run", source, "--recipe", "r.yaml", "-o", "out.jsonl", code=2).stderr
    make(against, rows)
    assert test_set.read_bytes() == kept and read_lines(folder / "out.jsonl") == rows[:1]


def test_a_share_that_ends_empty_fails_the_run_and_keeps_its_rows(make):
    recipe = {"steps": [{"split": {"into": "part", "group": "path"}}], "output": {"split_by": "part"}}
    manifest = make(recipe, DOCS[:1], code=1)
    assert manifest["status"] != "completed" and "no group" in manifest["notices"][-1]
    assert [split["rows"] for split in manifest["splits"]] == [1]


def test_a_judge_that_fails_its_tests_replaces_no_dataset(make, folder):
    tests = [{"row": {"text": text}, "is": known} for text, known in (("a", "yes"), ("a", "no"))]
    step = {"into": "good", "prompt": "{{ text }} Yes or no?", "tests": tests}
    manifest = make({"steps": [{"decide": step | {"min_accuracy": 0.5}}]})
    assert manifest["tests_by_step"]["decide good"]["accuracy"] == 0.5
    assert "cannot tell its tests apart" in make({"steps": [{"decide": step}]}, code=1)["notices"][-1]
    assert len(read_lines(folder / "out.jsonl")) == len(DOCS)
