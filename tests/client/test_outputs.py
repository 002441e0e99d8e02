"""A run's files appear together or not at all, and a table among them reads back exactly."""

import errno
import json
import os
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from promptmill import BadInput
from promptmill.client.inputs.checking import checked_input
from promptmill.client.outputs import Output, save
from promptmill.client.recipes import checked_comparison, checked_recipe, open_recipe
from promptmill.client.reporting import Reporter
from promptmill.files.reader import read_records
from promptmill.files.writer import write_rows
from promptmill.pipeline.dataset import DatasetSpec

NAMES = ["out.csv", "out.csv.card.md", "out.csv.manifest.json", "out.csv.rejected.jsonl"]


class Service:
    reporter = Reporter()

    def __init__(self, rows):
        self.rows = rows

    def download(self, path, sink, **query):
        write_rows(sink, query.get("format", "jsonl"), self.rows)


def run(path, rows, rejected=1, file_format="csv"):
    counts = {"cut_off": 0, "closed_early": 0, "failed": 0}
    manifest = {
        "batch_id": "batch_1",
        "counts": counts,
        "rejected": rejected,
        "steps": [{}],
        "input": {},
        "labels_by_step": {},
    }
    return save(Service(rows), manifest, Output(path, file_format, chat=False, schema_columns=False))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def failing_once(function, call, error):
    calls = iter(range(100))

    def wrapped(*arguments):
        if next(calls) == call:
            raise error
        return function(*arguments)

    return wrapped


@pytest.mark.parametrize("has_old_files", [False, True])
@pytest.mark.parametrize("call", range(len(NAMES)))
def test_a_disk_that_fills_at_any_file_leaves_the_folder_as_it_was(tmp_path, monkeypatch, call, has_old_files):
    if has_old_files:
        run(tmp_path / "out.csv", [{"a": "old"}])
    before = contents(tmp_path)
    monkeypatch.setattr(os, "fsync", failing_once(os.fsync, call, OSError(errno.ENOSPC, "No space left on device")))
    with pytest.raises(BadInput, match=r"Cannot write .*out\.csv.*: No space left"):
        run(tmp_path / "out.csv", [{"a": "new"}])
    assert contents(tmp_path) == before


def test_a_folder_with_no_room_for_a_new_name_keeps_the_old_files(tmp_path, monkeypatch):
    run(tmp_path / "out.csv", [{"a": "old"}], rejected=0)
    before = contents(tmp_path)
    monkeypatch.setattr(Path, "replace", failing_once(Path.replace, 0, OSError(errno.ENOSPC, "No space left")))
    with pytest.raises(BadInput, match="rejected"):
        run(tmp_path / "out.csv", [{"a": "new"}])
    assert contents(tmp_path) == before


def test_ctrl_c_between_two_renames_leaves_only_the_new_files(tmp_path, monkeypatch):
    run(tmp_path / "out.csv", [{"a": "old"}])
    monkeypatch.setattr(Path, "replace", failing_once(Path.replace, 1, KeyboardInterrupt()))
    with pytest.raises(KeyboardInterrupt):
        run(tmp_path / "out.csv", [{"a": "new"}], rejected=0)
    after = contents(tmp_path)
    assert sorted(after) == NAMES[:3]
    assert b"new" in after["out.csv"] and b"new" in after["out.csv.card.md"]
    assert [output["name"] for output in json.loads(after["out.csv.manifest.json"])["outputs"]] == NAMES[:2]


def read_back(path):
    with checked_input(str(path), DatasetSpec(template="Row {{ id }}"), Reporter()) as checked:
        return [record.fields for record in read_records(path, path.name, checked.spec.reading())]


@settings(derandomize=True, deadline=None, max_examples=40)
@given(
    st.lists(st.text("'=+-@ 5a,;\t\"\r\né\ufeff", max_size=5), min_size=1, max_size=4),
    st.sampled_from(["out.csv", "out.tsv", "out.csv.gz"]),
)
def test_an_own_table_reads_back_exactly(tmp_path_factory, texts, name):
    rows = [{"=note, as\ttyped": text, "id": str(number)} for number, text in enumerate(texts)]
    run(path := tmp_path_factory.getbasetemp() / name, rows, file_format=name[4:7])
    assert read_back(path) == rows


def test_the_service_is_told_of_an_own_table(tmp_path):
    run(path := tmp_path / "out.csv", [{"prompt": "+44 20"}])
    with checked_recipe(open_recipe({"steps": [{"set": {"a": "{{ prompt }}"}}]}), str(path), Reporter()) as checked:
        assert checked.batch_fields("model")["recipe"]["input"] == {"own_output": True}
    with checked_comparison({"a": {}, "b": {"system": "Be brief."}}, str(path), Reporter()) as checked:
        assert checked.batch_fields("model")["compare"]["a"]["own_output"]


def test_any_other_table_keeps_its_apostrophes(tmp_path):
    run(path := tmp_path / "out.csv", [{"id": "1", "phone": "+44 20"}])
    assert read_back(path)[0]["phone"] == "+44 20"
    path.write_bytes(path.read_bytes() + b"2,'@bob\r\n")
    assert [row["phone"] for row in read_back(path)] == ["'+44 20", "'@bob"]
