"""What an export keeps of its input, and what it leaves out of a training file."""

import math
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq

from tests.harness.commands import read_lines

ASKED = {"role": "user", "content": "Name a river."}


def test_parquet_to_parquet_keeps_each_column_as_it_was(cli, folder):
    columns = {"when": pa.array([1, None, 3], pa.timestamp("ns")), "price": [Decimal("1.10")] * 3}
    table = pa.table({"prompt": ["a", "", "c"], **columns, "image": [b"\xff", None, b"text"], "x": [math.inf] * 3})
    pq.write_table(table, folder / "in.parquet")
    cli("run", "in.parquet", "-o", "out.parquet", "--max-tokens", 2, "--samples", 2, "--skip-invalid")
    written = pq.read_table(folder / "out.parquet")
    assert written.select(table.column_names).equals(table.take([0, 0, 2, 2]))
    assert written.column_names[table.num_columns :][:2] == ["output", "finish_reason"]


def test_cut_off_answers_stay_out_of_a_training_file_unless_asked_for(cli, write, folder):
    name = write([{"prompt": "a", "choices": ["yes"]}, {"prompt": "b", "max_tokens": 2, "ignore_eos": True}])
    command = ("run", name, "-o", "out.jsonl", "--format", "chat")
    cli(*command, "--keep-cut-off")
    assert len(read_lines(folder / "out.jsonl")) == 2
    assert "--keep-cut-off" in cli(*command).stderr
    assert [row["messages"][-1]["content"] for row in read_lines(folder / "out.jsonl")] == ["yes"]
    (dropped,) = read_lines(folder / "out.jsonl.rejected.jsonl")
    assert (dropped["prompt"], dropped["rejected"]) == ("b", "cut_off")


def test_a_continued_turn_is_exported_as_one(cli, write, folder):
    name = write([{"messages": [ASKED, {"role": "assistant", "content": "The"}], "choices": [" Nile"]}])
    cli("run", name, "-o", "out.jsonl", "--format", "chat", "--continue-final-message")
    assert read_lines(folder / "out.jsonl") == [{"messages": [ASKED, {"role": "assistant", "content": "The Nile"}]}]


def test_a_recipe_that_only_filters_conversations_writes_them_as_chat(cli, write, folder):
    (folder / "r.yaml").write_text("steps: [keep: n > 1]")
    name = write([{"n": n, "messages": [ASKED]} for n in (1, 2)])
    cli("run", name, "--recipe", "r.yaml", "-o", "out.jsonl", "--format", "chat")
    assert read_lines(folder / "out.jsonl") == [{"messages": [ASKED]}]
