"""`promptmill verify`: an honest dataset passes, a changed one is named, and nothing passes unchecked."""

import csv
import json
import shutil
import sqlite3
from contextlib import closing
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml

from promptmill.client.connection import Client
from promptmill.client.reporting import Reporter
from promptmill.client.verifying import checking
from promptmill.pipeline.lineages import Packer, unpacked
from promptmill.pipeline.survey import file_sha256
from tests.harness.commands import read_lines
from tests.release.stored.samples import RELEASES, sample_of

ROWS = [{"id": n, "topic": f"={'abc'[n % 3] * 3} {n % 9}", "truth": "xyz"[n % 3], "n0": {"k": n}} for n in range(12)]
PLAIN = ["--template", "On {{ topic }}", "--max-tokens", 4, "--temperature", 1]
ASK = {"generate": {"into": "a", "prompt": "On {{ topic }}", "regex": "[a-z]{4}"}}
ASK_AGAIN = {"generate": {"into": "b", "prompt": "{{ a }}", "regex": "[a-z]{4}"}}
JUDGE = {"decide": {"into": "good", "prompt": "{{ a }}?"}}


@pytest.fixture
def cli(offline, encoder_service, monkeypatch):
    """`verify` gets the shared service in place of its own, which would take seconds to start."""
    url = encoder_service.url
    monkeypatch.setattr(checking, "private_service", lambda _, __, told, **___: closing(Client(url, None, told)))
    return lambda *arguments, **options: offline(*arguments, "--server", url, **options)


@pytest.fixture
def source(write):
    return write(ROWS)


@pytest.fixture
def make(cli, folder, source):
    def made(recipe, *flags, out="out.jsonl"):
        recipe = {"defaults": {"max_tokens": 8, "temperature": 1.0}, "keep_cut_off": True} | recipe
        (folder / "r.yaml").write_text(yaml.safe_dump(recipe, sort_keys=False))
        cli("run", source, "--recipe", "r.yaml", "-o", out, *flags)

    return made


@pytest.fixture
def verify(offline, source):
    def verified(*flags, out="out.jsonl", code=0):
        found = json.loads(offline("verify", out, "--input", source, "--json", *flags, code=code).stdout)
        assert found["verified"] == (code == 0)
        return found

    return verified


def named(findings):
    return [one["row"] for one in findings["differences"]]


def change_manifest(folder, change, out="out.jsonl"):
    manifest = json.loads((path := folder / f"{out}.manifest.json").read_text())
    change(manifest)
    path.write_text(json.dumps(manifest))


def rehash(folder, out="out.jsonl"):
    def update(manifest):
        for file in manifest["outputs"]:
            file["sha256"] = file_sha256(folder / file["name"])

    change_manifest(folder, update, out)


def forge(folder, rows, name="out.jsonl"):
    (folder / name).write_text("".join(json.dumps(row) + "\n" for row in rows))
    rehash(folder)


def cells_of_last_batch(service):
    with closing(Client(service.url, None, Reporter())) as client:
        steps = client.get("/v1/batches", limit=1)["data"][0]["recipe"]["steps"]
    return sum(step["generated"] + step["reused"] for step in steps)


def test_no_stored_answer_is_used_and_nothing_is_changed(offline, folder, source, tiny_model, monkeypatch):
    monkeypatch.setenv("PROMPTMILL_DATA_DIR", str(folder / "data"))
    offline("run", source, "-o", "out.jsonl", *PLAIN, "--model", shutil.copytree(tiny_model, folder / "model"))
    (folder / "model").rename(folder / "moved")
    with closing(sqlite3.connect(cache := folder / "data/promptmill.db")) as connection, connection:
        assert connection.execute("UPDATE cells SET value = '{}'").rowcount == len(ROWS)
    monkeypatch.setenv("PROMPTMILL_CELL_DATABASE", str(cache))
    monkeypatch.setenv("PROMPTMILL_DATABASE_URL", f"sqlite:///{cache}")
    before = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    said = offline("verify", "out.jsonl", "--input", source, "--rows", 4, "--model", "moved", "--kernel", "plain")

    assert said.stdout.startswith("Verified. Made again: 4 of 12 rows, drawn with --seed")
    assert {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()} == before


def test_a_sample_costs_its_rows_and_names_any_row_out_of_place(cli, verify, folder, source, encoder_service):
    cli("run", source, "-o", "out.jsonl", *PLAIN)
    assert verify("--rows", 3)["rows_checked"] == 3 == cells_of_last_batch(encoder_service)
    rows = read_lines(folder / "out.jsonl")
    for forged, wrong in (
        (rows[:4] + rows[5:], [5]),
        (rows[:4] + rows[3:], [5]),
        ([*rows, rows[0] | {"id": 99}], [13]),
        ([rows[0], rows[7], *rows[2:7], rows[1], *rows[8:]], [2, 8]),
        ([*rows[:11], rows[11] | {"topic": "other"}], [12]),
    ):
        forge(folder, forged)
        assert named(verify("--rows", 1, code=1)) == wrong == named(verify("--all", code=1))


def test_an_edited_answer_is_named(cli, verify, offline, folder, source):
    cli("run", source, "-o", "out.jsonl", *PLAIN)
    rows = read_lines(folder / "out.jsonl")
    (folder / "out.jsonl").write_text("".join(json.dumps(row, separators=",:") + "\n" for row in rows))
    assert "has changed since" in verify("--rows", 1, code=1)["differences"][0]["message"]
    assert "has the same rows" in verify("--all")["notes"][0]

    forge(folder, [row | {"output": "\x1b[2Jforged"} for row in rows])
    assert len(named(found := verify("--rows", 3, code=1))) == 3
    assert verify("--rows", 3, "--seed", found["seed"], code=1) == found
    forge(folder, [*rows[:6], rows[6] | {"output": "\x9bforged"}, *rows[7:]])
    said = offline("verify", "out.jsonl", "--input", source, "--all", code=1).stdout
    assert said.startswith('out.jsonl, row 7: `output` is "\\x9bforged", and should be') and "1 difference." in said


def test_a_row_that_was_dropped_from_the_lineages_too_is_found(cli, verify, folder, source):
    cli("run", source, "-o", "out.jsonl", *PLAIN)
    forge(folder, read_lines(folder / "out.jsonl")[1:])

    def drop_first(manifest):
        packer = Packer()
        for lineage in list(unpacked(manifest["lineages"][""]))[1:]:
            packer.add(lineage)
        manifest["lineages"][""] = packer.finish()

    change_manifest(folder, drop_first)
    assert verify("--rows", 4, code=1)["differences"][0]["message"].startswith('lacks a row: {"id": 0')


@pytest.mark.parametrize(
    ("out", "flags"),
    [
        ("out.csv.gz", ["--samples", 2]),
        ("out.tsv", ["--schema", '{"type": "object"}', "--schema-columns"]),
        ("out.json", ["--target", 20, "--regex", "[a-z]{3}", "--max-tokens", 8, "--balance", "truth"]),
        ("out.xlsx", []),
        ("out.parquet", ["--logprobs", 1]),
        ("out.jsonl", ["--format", "chat", "--keep-cut-off"]),
    ],
)
def test_every_format_is_verified_by_a_sample(cli, verify, source, out, flags):
    cli("run", source, "-o", out, *PLAIN, *flags)
    assert verify("--rows", 3, "--seed", 1, out=out)["rows_checked"] == 3


def test_vectors_of_a_typed_input(cli, offline, folder):
    columns = {"topic": list("abcd"), "day": [date(2026, 1, 1)] * 4, "price": pa.array([19.99, 2, None, 4], "float32")}
    pq.write_table(pa.table(columns), "in.parquet")
    cli("run", "in.parquet", "-o", "out.parquet", "--embed", "topic")
    assert "Made again: 2 of 4" in offline("verify", "out.parquet", "--input", "in.parquet", "--rows", 2).stdout


def test_a_target_of_several_rounds_without_an_input(cli, offline, folder):
    pick = {"pick": {"group": "a", "by": "good"}}
    steps = [{"sample": {"columns": {"topic": {"min": 1, "max": 999}}, "rows": 2}}, ASK, JUDGE, pick]
    (folder / "r.yaml").write_text(yaml.safe_dump({"steps": steps, "target": 6, "defaults": {"temperature": 1.0}}))
    cli("run", "--recipe", "r.yaml", "-o", "out.jsonl")
    assert "Made again: 5 of 6" in offline("verify", "out.jsonl", "--rows", 5).stdout


def test_a_cell_of_a_table_is_named(cli, verify, folder, source):
    cli("run", source, "-o", "out.csv", *PLAIN)
    with (folder / "out.csv").open(newline="", encoding="utf-8-sig") as file:
        header, *rows = csv.reader(file)
    rows[2][header.index("output")] += " "
    with (folder / "out.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    rehash(folder, "out.csv")
    assert named(verify("--all", out="out.csv", code=1)) == [3]


def test_steps_that_compare_rows_still_cost_a_sample(make, verify, folder, encoder_service):
    split = {"split": {"into": "part", "group": "id", "shares": {"train": 1, "test": 1}}}
    output = {"messages": [{"user": "{{ a }}"}, {"assistant": "{{ b }}"}], "split_by": "part"}
    make({"steps": [split, ASK, {"distinct": {"column": "topic"}}, ASK_AGAIN], "output": output})
    assert verify("--rows", 2, out="out.test.jsonl")["rows_checked"] == 2
    assert cells_of_last_batch(encoder_service) == 4

    train, test = read_lines(folder / "out.train.jsonl"), read_lines(folder / "out.test.jsonl")
    forge(folder, [*train, test[0]], "out.train.jsonl")
    assert named(verify("--rows", 2, code=1)) == [len(train) + 1] == named(verify("--all", code=1))


def test_a_row_that_depends_on_others_raises_no_false_alarm(make, verify):
    make({"steps": [{"generate": ASK["generate"] | {"regex": "a"}}, ASK_AGAIN]})  # equal prompts are counted
    assert verify("--rows", 2, "--seed", 1)["rows_checked"] == len(ROWS)


def test_the_best_of_some_samples_is_picked_again(make, verify, encoder_service):
    samples = {"generate": ASK["generate"] | {"samples": 3}}
    make({"steps": [samples, JUDGE, {"pick": {"group": "id", "by": "good", "worst": {"a": "worse"}}}]})
    assert verify("--rows", 2)["rows_checked"] == 2 and cells_of_last_batch(encoder_service) == 12


@pytest.mark.parametrize("is_first", [True, False])
def test_a_group_is_sampled_only_ahead_of_the_first_model(make, verify, is_first):
    group = {"group": {"columns": "truth", "collect": {"topic" if is_first else "a": "items"}}}
    reduce = {"reduce": {"column": "items", "into": "sum", "prompt": "{{ items | join(' ') }}"}}
    make({"steps": [*[ASK] * (not is_first), group, reduce]})
    assert verify("--rows", 1)["rows_checked"] == (1 if is_first else 3)


def test_only_a_fitted_number_has_a_tolerance(cli, verify, folder, source):
    cli("run", source, "-o", "out.jsonl", *PLAIN[:2], "--labels", "x,y,z", "--calibrate")
    first, *others = read_lines(folder / "out.jsonl")
    for column, shift, code in (("p_x", 0.0009, 0), ("p_x", 0.0011, 1), ("label_mass", 1e-9, 1)):
        forge(folder, [first | {column: first[column] + shift}, *others])
        found = verify("--rows", 2, code=code)
        assert named(found) == [1] * code and "0.001" in found["notes"][0]


def test_known_answers_are_found_by_their_content(cli, verify, folder, source):
    command, review = ["run", source, "-o", "out.jsonl", "--learn", "topic"], folder / "out.jsonl.review.csv"
    cli(*command, "--review", 9)
    with review.open(newline="") as file:
        rows = [row | {"known": row["truth"]} for row in csv.DictReader(file)]
    with review.open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    cli(*command, "--known", review.name)
    assert verify()["rows_checked"] == len(ROWS)
    review.rename(folder / "answers.csv")
    assert "out.jsonl.review.csv, which is not at hand" in verify(code=1)["unchecked"][0]
    verify("--file", "answers.csv")


def test_code_runs_only_when_a_flag_says_so(make, verify, folder):
    (folder / "own.py").write_text("open('imported', 'w').close()\ndef size(row): return len(row['a'])\n")
    make({"steps": [ASK, {"call": {"function": "own.py:size", "into": "size"}}]})
    (folder / "imported").unlink()
    found = verify("--rows", 2, code=1)
    assert "calls own.py:size" in found["unchecked"][0] and (found["rows_checked"], named(found)) == (2, [])
    first, *others = read_lines(folder / "out.jsonl")
    forge(folder, [first | {"a": "forged"}, *others])
    assert named(verify("--all", code=1)) == [1] and not (folder / "imported").exists()
    forge(folder, [first, *others])
    verify("--functions", ".")
    assert (folder / "imported").exists()


def test_a_folder_of_documents(cli, offline, folder):
    (folder / "docs").mkdir()
    for name in ("ash", "elm"):
        (folder / f"docs/{name}.md").write_text(f"# {name}\n\n" + f"The {name} grows here. " * 6)
    steps = [{"chunk": {"column": "text", "into": "topic", "tokens": 40}}, ASK]
    (folder / "r.yaml").write_text(yaml.safe_dump({"steps": steps}))
    cli("run", "docs", "--recipe", "r.yaml", "-o", "out.csv")
    assert "Made again: 2 of" in offline("verify", "out.csv", "--input", "docs", "--rows", 2).stdout
    (folder / "docs/fir.md").write_text("New.")
    assert "docs has changed" in offline("verify", "out.csv", "--input", "docs", code=1).stderr


@pytest.mark.parametrize("out", ["out.jsonl", "out.csv"])
def test_an_openai_batch_file(cli, offline, write, folder, out):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 4, "temperature": 1, "n": 2}
    lines = [{"custom_id": f"r{n}", "method": "POST", "url": "/v1/chat/completions", "body": body} for n in range(7)]
    cli("run", source := write(lines), "-o", out, "--limit", 6)
    assert "Made again: 2 of" in offline("verify", out, "--input", source, "--rows", 2).stdout
    offline("verify", out, "--input", source, "--all")
    if out == "out.jsonl":
        forge(folder, read_lines(folder / out)[1:])
        assert "row 1: a row is missing" in offline("verify", out, "--input", source, "--rows", 2, code=1).stdout


def test_what_cannot_be_checked_is_never_verified(
    cli, verify, offline, folder, source, other_tiny_model, encoder_service, monkeypatch
):
    cli("run", source, "-o", "out.jsonl", *PLAIN)
    honest = (path := folder / "out.jsonl.manifest.json").read_text()
    hosted = {"model": "far:m", "precision": "hosted"}
    monkeypatch.setenv("PROMPTMILL_PROVIDER", f"far={encoder_service.url}/v1")  # only the flag counts
    for fields, cause in (
        ({"arithmetic_revisions": [2]}, "arithmetic revision 2"),
        ({"export": None}, "an older one"),
        ({"status": "cancelled"}, "did not end"),
        (hosted | {"models": [hosted]}, "the hosted far:m"),
        ({"models": [json.loads(honest)["models"][0] | {"tokenizer": "other"}]}, "--tokenizer"),
    ):
        path.write_text(json.dumps(json.loads(honest) | fields))
        found = verify(code=1)
        assert cause in found["unchecked"][0] and found["rows_checked"] == 0
    path.write_text(honest)
    assert "other weights" in verify("--model", other_tiny_model, code=1)["unchecked"][0]
    (folder / source).write_text('{"topic": "new"}\n')
    said = offline("verify", "out.jsonl", "--input", source, code=1)
    assert "has changed" in said.stderr and said.stdout == "Inconclusive. No row was made again.\n"


def test_bad_input_is_named(cli, offline, folder, source):
    assert "no out.jsonl.manifest.json" in offline("verify", "out.jsonl", code=2).stderr
    cli("run", source, "-o", "out.jsonl", *PLAIN)
    assert "Give --input" in offline("verify", "out.jsonl", code=2).stderr
    assert "Cannot read gone" in offline("verify", "out.jsonl", "--input", "gone", code=2).stderr
    honest = json.loads((path := folder / "out.jsonl.manifest.json").read_text())
    for fields, cause in (
        ({"input": 3}, "not a manifest"),
        ({"splits": [{"value": "a", "name": "../a"}]}, "not a manifest"),
        ({"settings": {"temperature": "hot"}}, "`settings` are not valid"),
        ({"lineages": {"": "AAAA"}}, "damaged"),
    ):
        path.write_text(json.dumps(honest | fields))
        assert cause in offline("verify", "out.jsonl", "--input", source, code=2).stderr


@pytest.mark.parametrize("release", RELEASES)
def test_a_dataset_of_an_earlier_release_cannot_be_checked(offline, folder, release):
    finished = [run["files"] for run in sample_of(release)["runs"].values() if "files" in run]
    assert finished
    for files in finished:
        for name, text in files.items():
            (folder / name).write_text(text)
        said = offline("verify", next(name for name in files if name.endswith(".manifest.json")), code=1)
        assert "Cannot check" in said.stderr and f"version {release}" in said.stderr
