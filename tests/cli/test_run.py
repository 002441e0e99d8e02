"""`promptmill run` with the service that it starts itself."""

import json
import signal
import sqlite3
from contextlib import closing, suppress

import pytest

from promptmill.batches.run_folders import RunFolder
from tests.harness.commands import read_lines
from tests.harness.processes import PROMPTMILL, Brake, Process, environment, is_alive, promptmill
from tests.harness.service import SMALL
from tests.harness.waiting import wait_until


@pytest.fixture
def settings(folder, tiny_model):
    return {"model": tiny_model, "data_dir": folder / "data", **SMALL}


def finished_jobs(settings):
    """Each with the time at which it ended, which changes if it is generated again."""
    for path in settings["data_dir"].glob("runs/*/promptmill.db"):
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as ledger:
            return set(ledger.execute("SELECT row_index, finished_at FROM jobs WHERE state = 'completed'"))
    return set()


def test_a_run_resumes_after_ctrl_c_and_kill_and_regenerates_nothing(folder, write, settings, cli, offline):
    rows = [{"prompt": f"Row {number}"} for number in range(56)]
    command = ["run", write(rows), "--max-tokens", 400, "--ignore-eos", "-o"]
    (brake := Brake(folder)).apply(step_s=0.002)
    slowly = environment(**settings, max_batch=1) | brake.variables
    kept = set()
    for stop, status in ((signal.SIGINT, 130), (signal.SIGKILL, -9)):
        run = Process([*PROMPTMILL, *command, "out.jsonl"], folder / "run.log", env=slowly)
        try:
            run.wait_for(lambda before=kept: finished_jobs(settings) > before, "more rows")
            [run_folder] = (settings["data_dir"] / "runs").iterdir()
            assert RunFolder(run_folder).is_running
            family = run.family()
            run.popen.send_signal(stop)
            assert run.popen.wait(30) == status, run.log
            wait_until(lambda family=family: not any(map(is_alive, family)), "the service to end by itself")
        finally:
            run.kill()
        kept = finished_jobs(settings)
        assert not (folder / "out.jsonl").exists()
        assert read_lines(folder / "out.jsonl.partial.jsonl")
    assert len(kept) < len(rows)

    # Slowly, or the worker could finish the rows before the API has started.
    result = promptmill(*command, "out.jsonl", settings=settings | {"max_batch": 1})

    assert result.returncode == 0, result.stderr
    assert "Resuming" in result.stderr
    assert "took back" not in result.stderr
    [listed] = json.loads(offline("runs", "--json", "--data-dir", settings["data_dir"]).stdout)["runs"]
    assert (listed["state"], listed["rows_done"], listed["prompt"]) == ("completed", len(rows), "Row 0")
    assert "took back" in (settings["data_dir"] / "runs" / listed["id"] / "service.log").read_text()
    assert kept < finished_jobs(settings)
    assert not (folder / "out.jsonl.partial.jsonl").exists()
    cli(*command, "uninterrupted.jsonl")
    assert read_lines(folder / "out.jsonl") == read_lines(folder / "uninterrupted.jsonl")


def test_a_row_that_fails_is_reported_early_and_in_its_place(folder, write, settings):
    rows = [{"prompt": "Short"}, {"prompt": "long " * 20_000}, {"prompt": "Short too"}]

    result = promptmill("run", write(rows), "-o", "out.jsonl", "--max-tokens", 4, settings=settings)

    assert result.returncode == 1
    assert "1 row will fail:\n  line 2:" in result.stderr
    assert "The commonest error is context_length_exceeded (1), first at line 2" in result.stderr
    errors = [row["error"] for row in read_lines(folder / "out.jsonl")]
    assert [error and error["code"] for error in errors] == [None, "context_length_exceeded", None]


def test_the_chosen_rows_do_not_depend_on_the_workers(folder, settings, cli):
    flags = ["--choices", "a,b,c,d,e,f,g,h", "--target", 6, "--must-not-match", "a", "--max-attempts", 400]
    prompts = "One\nTwo\nThree\n"

    result = promptmill(
        "run", "-", "-o", "-", *flags, "--workers", 2, "--max-batch", 3, input=prompts, settings=settings
    )

    assert result.returncode == 0, result.stderr
    assert len({json.loads(line)["output"] for line in result.stdout.splitlines()}) == 6
    assert result.stdout == cli("run", "-", "-o", "-", *flags, input=prompts).stdout


def test_an_api_that_cannot_start_ends_the_run_with_its_cause(folder, write, settings, monkeypatch):
    (folder / "gunicorn.py").write_text("raise SystemExit('Error: This install is broken.')")
    (folder / "r.yaml").write_text("steps: [keep: prompt != 'x']")
    monkeypatch.setenv("PYTHONPATH", str(folder))
    result = promptmill("run", write([{"prompt": "Hi"}]), "--recipe", "r.yaml", "-o", "out.jsonl", settings=settings)
    assert (result.returncode, result.stderr.splitlines()[-1]) == (3, "Error: This install is broken.")


def test_a_model_that_cannot_load_is_one_line(folder, write, settings):
    (folder / "empty").mkdir()
    result = promptmill("run", write([{"prompt": "Hi"}]), "-o", "out.jsonl", "--model", "empty", settings=settings)
    assert result.returncode == 3
    assert result.stderr.splitlines()[-1].startswith("Error: empty ")
    assert "Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["in.jsonl"], "-o out.jsonl"),
        (["in.jsonl", "-o", ""], "-o out.jsonl"),
        (["in.jsonl", "-o", "~no-such-user/out.jsonl"], "there is no folder ~no-such-user"),
        (["in.jsonl", "-o", "out.jsonl", "--precision", "int3"], "--precision"),
        (["missing.jsonl", "-o", "out.jsonl"], "Cannot read missing.jsonl: No such file"),
        ([".", "-o", "out.jsonl"], "no PDF, DOCX, HTML, .md, .txt or .rst file"),
        (["in.jsonl", "-o", "no/such/out.jsonl"], "there is no folder no/such"),
        (["in.jsonl", "-o", "./in.jsonl"], "would overwrite the input"),
        (["in.jsonl", "-o", "link.jsonl"], "would overwrite the input"),
        (["in.jsonl", "-o", "out.docx"], "Cannot tell the format"),
        (["in.jsonl", "-o", "out.jsonl", "--top-p", 2], "--top-p: input should be less than or equal to 1"),
        (["in.jsonl", "-o", "out.jsonl", "--template", "{{ promt }}"], "Did you mean `prompt`?"),
        (["in.jsonl", "-o", "out.jsonl", "--template", "missing.j2"], "Cannot read --template-file"),
        (["in.jsonl", "-o", "out.jsonl", "--schema", '{"type": "array", "minItems": "two"}'], "not supported"),
        (["in.jsonl", "-o", "out.jsonl", "--server", "127.0.0.1", "--workers", 2], "--workers does not apply"),
        (["bad.jsonl", "-o", "out.jsonl"], "bad.jsonl, line 2: not valid JSON"),
        (["bad.jsonl", "-o", "out.jsonl"], "bad.jsonl, line 3: `prompt` must be a string"),
    ],
)
def test_bad_input_is_refused_before_anything_starts(folder, offline, arguments, complaint):
    (folder / "in.jsonl").write_text('{"prompt": "Hi"}\n')
    (folder / "link.jsonl").symlink_to("in.jsonl")
    (folder / "bad.jsonl").write_text('{"prompt": "Hi"}\n{"prompt": \n{"prompt": 3}\n')
    before = set(folder.iterdir())
    result = offline("run", *arguments, code=2, env={"PROMPTMILL_DATA_DIR": str(folder / "data")})
    assert complaint in result.stderr
    assert set(folder.iterdir()) == before


def test_a_repeated_flag_gets_a_notice_unless_it_is_repeatable(offline):
    twice = ["--template", "a", "--template=b", "-o", "a.csv", "--output", "b.csv", "--stop", "a", "--stop", "b"]
    result = offline("run", "missing.jsonl", *twice, "--system", "--seed", "--seed", 1, "--raw", "--raw", code=2)
    assert [line for line in result.stderr.splitlines() if line.startswith("Note")] == [
        f"Note: {flag} is given 2 times, and only the last one counts." for flag in ("--template", "--output")
    ]
