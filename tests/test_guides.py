"""Runs the guides' commands as they are written, in a copy of the examples, with a small model for any larger one."""

import csv
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from tests.harness.commands import read_lines
from tests.harness.paths import ROOT
from tests.harness.processes import Process, environment, free_port
from tests.harness.provider import MockProvider, completion, prompt_of
from tests.harness.service import SMALL, SMOL_MODEL, api_url

GUIDES = sorted((ROOT / "docs/guides").glob("*.md"))
LARGER_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
# The initial of each ticket's team, in the order of examples/tickets.csv. They are model-labelled.
TEAM_INITIALS = (
    "adppabpadbadpappapdaabdbpddpdpdapdappdbddbbappadabdappbbbbpppadbpadbabpdbdpadbbp"
    "pbdddbaadbdbadaddbbpaaddapdabpaabbadappabppbabddpadpadpbbbpabddabaabpbdapapbdbpb"
)
TEAMS = {team[0]: team for team in ("account", "billing", "delivery", "product")}


def blocks_of(page, *languages):
    found = re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [(language, code) for language, code in found if language in languages]


def read_table(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def read_manifest(output):
    return json.loads(Path(f"{output}.manifest.json").read_text())


def team_of(ticket):
    return TEAMS[TEAM_INITIALS[int(ticket["id"]) - 1]]


def accuracy(tickets):
    return sum(ticket["output"] == team_of(ticket) for ticket in tickets) / len(tickets)


class Reader:
    """Types a guide's `sh` and `python` blocks, in order."""

    def __init__(self, folder):
        self.blocks = []
        self.variables = environment(model=SMOL_MODEL, data_dir=folder / "data", workers=1, **SMALL)
        self.variables["PATH"] = f"{Path(sys.executable).parent}:{self.variables['PATH']}"

    def open(self, name, replacements=None):
        for language, written in blocks_of(ROOT / f"docs/guides/{name}.md", "sh", "python"):
            code = written.replace(LARGER_MODEL, SMOL_MODEL)
            for placeholder, value in (replacements or {}).items():
                code = code.replace(placeholder, value)
            self.blocks.append((language, code))

    def take(self, count=1):
        """The command for the next blocks, which share one shell."""
        taken, self.blocks = self.blocks[:count], self.blocks[count:]
        program = [sys.executable] if taken[0][0] == "python" else ["bash", "-e"]
        return [*program, "-c", "".join(code for _, code in taken)]

    def run(self, count=1):
        ended = subprocess.run(self.take(count), env=self.variables, capture_output=True, text=True, check=False)
        assert ended.returncode == 0, ended.stderr
        return ended.stdout + ended.stderr


@pytest.fixture
def reader(folder):
    shutil.copytree(ROOT / "examples", folder / "examples")
    (folder / "out").mkdir()
    reading = Reader(folder)
    yield reading
    assert reading.blocks == [], "the guide has commands that were not run"


def test_generate_a_dataset(reader):
    reader.open("generate-a-dataset")
    assert "Tell a child one fact about volcanoes" in reader.run()
    assert list(Path("out").iterdir()) == []

    reader.run()
    facts = read_table("out/facts.csv")
    assert [row["topic"] for row in facts] == [row["topic"] for row in read_table("examples/topics.csv")]
    assert sum(row["topic"].split()[-1][:4].lower() in row["output"].lower() for row in facts) >= 9

    reader.run()
    answers = {row["messages"][-1]["content"] for row in read_lines(Path("out/facts.jsonl"))}
    assert len(answers) == 20 and max(map(len, answers)) <= 250
    assert Path("out/facts.jsonl.report.html").exists()


def test_label_a_table(reader):
    reader.open("label-a-table")
    assert "accuracy, on 60 held-out rows" in reader.run()
    learned = [row for row in read_table("out/teams.csv") if row["decided_by"] == "learner"]
    assert len(learned) == 100 and accuracy(learned) >= 0.8

    reader.run()
    deciders = [row["decided_by"] for row in read_table("out/taught.csv")]
    assert (deciders.count("model"), deciders.count("learner")) == (40, 120)


def test_correct_labels(reader):
    reader.open("correct-labels")
    reader.run()
    before = accuracy(read_table("out/teams.csv"))
    answered = [row | {"known": team_of(row)} for row in read_table("out/teams.csv.review.csv")]
    with Path("out/teams.csv.review.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list(answered[0]))
        writer.writeheader()
        writer.writerows(answered)

    reader.run()
    tickets = read_table("out/teams.csv")
    assert accuracy(tickets) > before
    assert {row["id"] for row in answered} <= {row["id"] for row in tickets if row["decided_by"] == "known"}
    assert read_table("out/teams.csv.review.csv") == answered
    assert len(read_table("out/teams.csv.review-2.csv")) == 20


def test_documents(reader):
    def sides():
        return [read_lines(Path(f"out/qa.{side}.jsonl")) for side in ("train", "test")]

    reader.open("documents")
    reader.run()
    train, test = sides()
    assert train and test and not {row["path"] for row in train} & {row["path"] for row in test}
    assert all(row["messages"][0]["content"].endswith("?") and row["messages"][1]["content"] for row in train + test)

    reader.run()
    assert [[row for row in side if row["path"] != "museum.md"] for side in sides()] == [train, test]
    assert 1 <= sum(step["generated"] for step in read_manifest("out/qa.jsonl")["steps"]) <= 2


def test_hosted_judge(reader):
    capitals = {row["country"]: row["capital"] for row in read_table("examples/capitals.csv")}
    capitals |= {"Spain": "Madrid", "Peru": "Lima", "Italy": "Rome", "Brazil": "Brasília"}
    capitals["France"] = "Lyon"  # so that something is rejected, however well the local model does

    def judge(body):
        country = re.match("Country: (.*)", prompt_of(body))[1]
        first, second = ("Yes", "No") if capitals[country] in prompt_of(body) else ("No", "Yes")
        return completion(first, [{first: 0.9, second: 0.1}])

    with MockProvider(judge, key="your-key", models=["large-model"]) as provider:
        reader.open("hosted-judge", {"https://api.example.com/v1": provider.url})
        reader.run(2)
    kept, rejected = read_table("out/judged.csv"), read_lines(Path("out/judged.csv.rejected.jsonl"))
    assert kept and all(capitals[row["country"]] in row["answer"] for row in kept)
    assert rejected and not any(capitals[row["country"]] in row["answer"] for row in rejected)
    assert len(provider.accepted) == 4 + len(kept) + len(rejected) == 16


def test_nightly(reader):
    reader.open("nightly")
    reader.run()
    first_night = read_table("out/nightly/subjects.csv")
    reader.run()
    second_night = read_table("out/nightly/subjects.csv")
    assert len(second_night) == 8 and second_night[:5] == first_night and all(row["output"] for row in second_night)
    (step,) = read_manifest("out/nightly/subjects.csv")["steps"]
    assert (step["generated"], step["reused"]) == (3, 5)
    assert list(Path("out/nightly/data/runs").iterdir()) == []


def test_serving(reader, folder):
    reader.open("serving", {"8000": str(free_port())})
    service = Process(reader.take(), folder / "serve.log", env=reader.variables)
    try:
        url = api_url(service)
        service.wait_for(lambda: httpx.get(f"{url}/ready").is_success, "a worker")
        assert "Paris" in json.loads(reader.run())["choices"][0]["message"]["content"]
        assert "Tokyo" in reader.run()
        reader.run()
    finally:
        service.stop()
    rows = read_table("out/capitals.csv")
    assert len(rows) == 12 and sum(row["capital"] in row["output"] for row in rows) >= 4


@pytest.mark.parametrize("guide", GUIDES, ids=lambda guide: guide.stem)
def test_a_guide_is_run_here_and_quotes_its_files_truly(guide):
    assert f"test_{guide.stem.replace('-', '_')}" in globals()
    examples = {path.read_text() for path in (ROOT / "examples").iterdir() if path.is_file()}
    assert {code for _, code in blocks_of(guide, "yaml", "bash")} <= examples


def test_the_readmes_jobs_are_commands_of_the_guides():
    jobs = {block for block in blocks_of(ROOT / "README.md", "sh") if block[1].startswith("promptmill")}
    assert len(jobs) == 3 and jobs <= {block for guide in GUIDES for block in blocks_of(guide, "sh")}
