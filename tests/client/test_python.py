"""The Python API, as a script and a notebook use it."""

import json
import logging
import os
import re
import socket
import sys
import warnings

import datasets
import pandas as pd
import polars as pl
import psutil
import pyarrow as pa
import pytest
from jupyter_client.manager import start_new_kernel
from pydantic import BaseModel

import promptmill
from tests.harness.commands import read_lines
from tests.harness.processes import Process, is_alive
from tests.harness.service import SMALL
from tests.harness.waiting import DEADLINE_S, wait_until

ROWS = [{"topic": "rivers", "n": 1}, {"topic": "hills", "n": None}, {"topic": "rivers", "n": 3}]
PROMPT = "Name one fact about {{ topic }}."
SHORT = {"into": "fact", "max_tokens": 6, "ignore_eos": True}


class Verdict(BaseModel):
    is_true: bool


@pytest.fixture
def mill(service):
    with promptmill.connect(service.url) as connected:
        yield connected


def generated_and_reused(caplog):
    return tuple(map(int, re.findall(r"(\d+) cells generated, (\d+) reused", caplog.text)[-1]))


def test_every_kind_of_rows_gets_the_same_answers_from_one_generation(mill, folder, caplog):
    caplog.set_level(logging.INFO, "promptmill")
    rows = mill.generate(ROWS, PROMPT, samples=2, **SHORT)
    facts = [row.pop("fact") for row in rows]
    assert rows == [row | {"fact_flaw": "cut_off"} for row in ROWS for _ in range(2)]
    assert (len(set(facts)), generated_and_reused(caplog)) == (6, (6, 0))

    (folder / "rows.csv").write_text("topic\nrivers\nhills\nrivers\n")
    assert [row["fact"] for row in mill.generate("rows.csv", PROMPT, samples=2, **SHORT)] == facts
    for table in (pl.DataFrame(ROWS), pa.Table.from_pylist(ROWS), datasets.Dataset.from_list(ROWS)):
        result = mill.generate(table, PROMPT, samples=2, **SHORT)
        assert type(result) is type(table)
        assert as_list(result["fact"]) == facts
        assert as_list(result["n"]) == [1, 1, None, None, 3, 3]
    frame = pd.DataFrame(ROWS, index=list("xyx")).astype({"n": "Int16", "topic": "category"})
    result = mill.generate(frame, PROMPT, samples=2, **SHORT)
    pd.testing.assert_frame_equal(result.drop(columns=["fact", "fact_flaw"]), frame.iloc[[0, 0, 1, 1, 2, 2]])
    assert (result["fact"].tolist(), generated_and_reused(caplog)) == (facts, (0, 6))
    assert list(mill.generate(frame[:0], PROMPT, **SHORT)) == ["topic", "n", "fact", "fact_flaw"]


def as_list(column):
    return column.to_pylist() if isinstance(column, pa.ChunkedArray) else list(column)


def test_a_schema_is_a_pydantic_class_and_a_decision_has_a_confidence(mill):
    frame = mill.generate(pl.DataFrame(ROWS), PROMPT, into="verdict", schema=Verdict, max_tokens=40)
    assert all(Verdict.model_validate(verdict, strict=True) for verdict in frame["verdict"])
    frame = mill.decide(frame, "Is {{ verdict.is_true }} right?", into="right")
    frame = mill.decide(frame, "What are {{ topic }}?", into="kind", labels=("wet", "dry"))
    assert frame.columns == ["topic", "n", "verdict", "verdict_flaw", "right", "kind", "kind_confidence"]
    assert all(0 < row["right"] < 1 and 0.5 <= row["kind_confidence"] <= 1 for row in frame.to_dicts())
    assert set(frame["kind"]) <= {"wet", "dry"}


def test_failed_cells_are_missing_and_get_one_warning(mill):
    frame = pd.DataFrame({"topic": ["long " * 20_000, "hills", None, "wide " * 20_000]})
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", promptmill.PromptmillWarning)
        result = mill.generate(frame, PROMPT, **SHORT)
    assert result["fact"].isna().tolist() == [True, False, True, True]
    [warning] = caught
    assert "3 rows failed. The commonest cause is context_length_exceeded (2), first at row 1" in str(warning.message)
    assert warning.filename == __file__


def test_only_the_same_call_may_replace_a_column(mill):
    rows = mill.generate(ROWS, PROMPT, **SHORT)
    assert mill.generate(rows, PROMPT, **SHORT) == rows
    with pytest.raises(promptmill.BadInput, match="overwrite the column `fact`"):
        mill.generate(rows, PROMPT, seed=1, **SHORT)


def test_a_column_of_another_table_is_never_taken_for_the_calls_own(mill):
    ask = {"prompt": "Is {{ t }} wet?", "into": "label", "labels": ["yes", "no"]}
    mill.decide(pd.DataFrame({"t": ["rain"]}), **ask)
    assert sum(mill.last_report["counts"].values()) == 1
    with pytest.raises(promptmill.BadInput, match="overwrite the column `label`"):
        mill.decide(pd.DataFrame({"t": ["sand", "rivers"], "label": ["mine: no", "mine: yes"]}), **ask)


def test_a_recipe_gives_the_rows_that_the_command_line_does(mill, cli, folder, write):
    steps = [{"keep": "topic == 'rivers'"}, {"generate": {"prompt": PROMPT, "samples": 2, **SHORT}}]
    recipe = {
        "steps": steps,
        "output": {"messages": [{"user": "{{ fact }}"}], "columns": ["fact", "n"]},
        "keep_cut_off": True,
    }
    (folder / "recipe.yaml").write_text(json.dumps(recipe))
    cli("run", name := write(ROWS), "--recipe", "recipe.yaml", "-o", "out.jsonl")
    expected = read_lines(folder / "out.jsonl")
    assert mill.run("recipe.yaml", folder / name) == mill.run(recipe, ROWS) == expected
    frame = mill.run(recipe, pd.DataFrame(ROWS, index=list("xyz"), dtype=object).astype({"n": "Int16"}))
    assert (frame.index.tolist(), frame["n"].dtype, frame.to_dict("records")) == (list("xxzz"), "Int16", expected)
    assert mill.run({"steps": [{"sample": {"grid": True, "columns": {"a": [1, 2]}}}]}) == [{"a": 1}, {"a": 2}]


@pytest.mark.parametrize(
    ("call", "complaint"),
    [
        (lambda mill: mill.generate(ROWS, "{{ topik }}", into="x"), "`prompt`.*Did you mean `topic`"),
        (lambda mill: mill.generate(ROWS, PROMPT, into="x", max_token=3), "`max_token`.*Did you mean `max_tokens`"),
        (lambda mill: mill.generate(ROWS, PROMPT, into="x", model="another"), "not served here"),
        (lambda mill: mill.generate(ROWS, PROMPT, into="x", schema=int), "of type type"),
        (lambda mill: mill.generate(["rivers"], PROMPT, into="x"), r"rows\[0\] is of type str"),
        (lambda mill: mill.generate({"topic": ["a"]}, PROMPT, into="x"), "must be a list of dicts"),
        (lambda mill: mill.generate("missing.csv", PROMPT, into="x"), "Cannot read missing.csv"),
        (lambda mill: mill.run("missing.yaml"), "Cannot read missing.yaml"),
        (lambda _: promptmill.start(thread=1), "Did you mean `threads`"),
        (lambda _: promptmill.start(precision="int3"), "`precision`"),
        (lambda _: promptmill.connect(""), "`url` must be a URL"),
    ],
)
def test_a_mistake_is_named_in_the_callers_terms(mill, call, complaint):
    with pytest.raises(promptmill.BadInput, match=complaint):
        call(mill)


def test_a_service_that_is_not_there_or_closed_is_an_error(mill):
    with socket.socket() as unserved:
        unserved.bind(("127.0.0.1", 0))
        with pytest.raises(promptmill.NoService, match="Cannot reach"):
            promptmill.connect(f"127.0.0.1:{unserved.getsockname()[1]}")
    mill.close()
    with pytest.raises(promptmill.PromptmillError, match="closed"):
        mill.generate(ROWS, PROMPT, **SHORT)


SCRIPT = """
import sys, promptmill
assert not {{"torch", "flask", "pydantic", "httpx"}} & sys.modules.keys()
mill = promptmill.start({model!r}, data_dir={data!r}, workers=1, **{small})
ask = lambda model: mill.generate([{{"t": "Hi"}}], "{{{{ t }}}}", into="a", regex="[a-z]{{12}}", model=model)[0]["a"]
try:
    ask({data!r})
except promptmill.NoService:
    print(ask(None) != ask({other!r}), sorted({{"torch", "flask"}} & sys.modules.keys()), flush=True)
input = open({fifo!r}).read()
"""


def test_a_script_without_a_guard_uses_two_models_and_leaves_nothing_behind(tiny_model, other_tiny_model, folder):
    os.mkfifo("go on")
    paths = {"model": str(tiny_model), "other": str(other_tiny_model), "data": str(folder / "data"), "fifo": "go on"}
    (folder / "script.py").write_text(SCRIPT.format(**paths, small=SMALL))
    script = Process([sys.executable, "script.py"], folder / "log")
    try:
        script.wait_for(lambda: script.log.endswith("\n"), "the answers")
        assert script.log == "True []\n"
        family = script.family()
        (folder / "go on").write_text("")
        assert script.popen.wait(30) == 0
        assert not any(map(is_alive, family))
        assert script.log == "True []\n"
    finally:
        script.kill()


def test_a_notebook_shows_a_bar_and_keeps_what_was_finished_before_an_interrupt(tiny_model, folder):
    def outputs(until=lambda text: False):
        text = ""
        while not until(text):
            content = notebook.get_iopub_msg(timeout=DEADLINE_S)
            if content["parent_header"].get("msg_type") != "execute_request":
                continue
            text += content["content"].get("text", "") + content["content"].get("ename", "")
            if content["content"].get("execution_state") == "idle":
                break
        return text

    def cell(code, **options):
        notebook.execute(code, stop_on_error=False)
        return outputs(**options)

    kernel, notebook = start_new_kernel(cwd=folder)
    try:
        start = f"promptmill.start({str(tiny_model)!r}, data_dir='data', workers=1, max_batch=1, **{SMALL})"
        cell(f"import logging, promptmill; logging.basicConfig(); mill = {start}")
        cell("logging.getLogger('promptmill').setLevel('INFO')")
        call = "mill.generate([{}] * %d, 'Hi', into='a', max_tokens=300, ignore_eos=True);"
        done = re.compile(r"\| ([1-9]\d*)/5,000 rows")
        finished = int(done.search(cell(call % 5000, until=done.search))[1])
        kernel.interrupt_kernel()
        assert "KeyboardInterrupt" in outputs()
        assert f"0 cells generated, {finished} reused" in cell(call % finished)
        family = psutil.Process(kernel.provisioner.pid).children(recursive=True)
        assert len(family) > 3
    finally:
        notebook.stop_channels()
        kernel.shutdown_kernel(now=True)
    wait_until(lambda: not any(map(is_alive, family)), "the service to end with its kernel")
