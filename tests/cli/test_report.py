"""The report of `run`, `results` and `compare`."""

import json
from html.parser import HTMLParser

import pytest
import yaml

from tests.harness.commands import read_lines

MARKUP = '"><script>alert(1)</script><img src=//x.test/a onerror=alert(1)>{{ 7*7 }}</pre></title>'
ROWS = [{"n": n, "text": f"{MARKUP} \u202e\x1b {n}", MARKUP: [MARKUP, "plain"][n % 2]} for n in range(12)]
OWN_TAGS = (
    "html head meta title style body h1 h2 h3 p small div b i span bdi section article"
    " table thead tr th td dl dt dd pre"
)


class Page(HTMLParser):
    """Fails on anything that could run or fetch."""

    def __init__(self, path):
        super().__init__()
        self.parts = []
        self.feed(path.read_text("utf-8"))
        self.text = " ".join(" ".join(self.parts).split())
        assert not {"\x1b", "\u202e"} & set(self.text)

    def handle_starttag(self, tag, attributes):
        assert tag in OWN_TAGS.split()
        assert not any(name.startswith("on") or name in ("src", "href") or "url(" in own for name, own in attributes)

    def handle_data(self, data):
        self.parts.append(data)


def test_a_recipes_report_has_its_figures_and_keeps_users_text_as_text(cli, folder, write):
    steps = [
        {"generate": {"into": "answer", "prompt": "{{ n }}", "regex": "Well now then [a-z]{4}", "max_tokens": 40}},
        {"decide": {"into": "label", "prompt": "{{ n }}", "labels": [MARKUP, "plain"], "gold": MARKUP}},
        {"set": {"score": "{{ n * 2 }}", f"copy {MARKUP}": "{{ text }}"}},
        {"keep": "n >= 4"},
    ]
    output = {"columns": ["text", "answer", f"copy {MARKUP}"]}
    (folder / "r.yaml").write_text(yaml.safe_dump({"steps": steps, "output": output}))
    command = ("run", write(ROWS), "--recipe", "r.yaml", "-o", "out.jsonl")
    manifest = json.loads(cli(*command, "--report-by", MARKUP, "--json").stdout)
    assert manifest["files"]["report"] == "out.jsonl.report.html"
    text = Page(folder / "out.jsonl.report.html").text
    for part in ("12 input rows 8 kept 4 left out", "keep 12 8", "well now then 8 100%", "right on 12 known rows"):
        assert part in text
    assert "Mean 15, from 8 to 22, in 8 rows" in text
    assert f"{MARKUP} 4 14 ± 8.2" in text  # by a column that is not written
    assert f"{MARKUP} \\u202e\\x1b 11" in text

    cli("results", manifest["batch_id"], "-o", "again.csv", "--report-by", MARKUP)
    assert Page(folder / "again.csv.report.html").text == text
    cli(*command)
    assert not (folder / "out.jsonl.report.html").exists()


def test_a_plain_runs_report_counts_the_rows_as_its_output_does(cli, folder, write):
    flags = ("--template", "{{ n }}", "--max-tokens", 3, "--ignore-eos", "-o", "out.jsonl", "--report")
    cli("run", name := write(ROWS), *flags)
    assert "12 kept 0 left out" in Page(folder / "out.jsonl.report.html").text
    cli("run", name, *flags, "--drop-cut-off", code=1)
    assert "0 kept 12 left out" in Page(folder / "out.jsonl.report.html").text


def test_a_judged_comparison_is_written_with_its_report(cli, folder, write, service):
    sides = ("--template", "{{ n }}", "--regex", "yes", "--regex", "no!", "--gold", "known", "--judge", service.model)
    rows = [row | {"known": "yes"} for row in ROWS[:6]]
    found = json.loads(cli("compare", write(rows), *sides, "-o", "out.jsonl", "--report-by", MARKUP, "--json").stdout)
    written = read_lines(folder / "out.jsonl")
    assert {(row["compared_a"], row["compared_b"]) for row in written} == {("yes", "no!")}
    assert [row["judged_winner"] for row in written] == [row["winner"] for row in found["rows"]]
    assert sum(found["judgement"]["wins"]) + found["judgement"]["ties"] == 6
    text = Page(folder / "out.jsonl.report.html").text
    assert all(part in text for part in (found["verdict"], "100% right , 6 of 6", "Side A is right"))
    assert "Judge" in cli("compare", write(rows), *sides).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["run", "-o", "-", "--report"], "name a file"),
        (["run", "-o", "out.csv", "--report-by", "txet"], "Invalid --report-by: there is no column `txet`"),
        (["compare", "--template", "b", "--report"], "name a file"),
        (["compare", "--template", "b", "-o", "out.csv", "--report-by", "txet"], "there is no column `txet`"),
        (["compare", "--template", "b", "--judge", "j", "--judge-task", "{{ txet }}"], "Invalid --judge-task: there"),
    ],
)
def test_a_mistake_is_named_before_anything_starts(offline, write, arguments, cause):
    assert cause in offline(*arguments, write(ROWS), "--template", "{{ n }}", code=2).stderr
