"""Stores `run` folders that were killed half-way, for later versions to resume.

Run `python -m tests.release.stored.make_runs VERSION` for each release. Keep the files of earlier ones as they are.
"""

import json
import sqlite3
import sys
import tempfile
from contextlib import chdir, closing, suppress
from pathlib import Path

from tests.harness.processes import PROMPTMILL, Process, environment
from tests.harness.service import SMALL
from tests.release.stored.make import FOLDER, MODEL
from tests.tiny_models import write_tiny_llama

ROWS = 12
SETTINGS = {"model": MODEL, "data_dir": "data", "kernel": "plain", **SMALL}
_FLAGS = ["-o", "out.jsonl", "--max-tokens", "6", "--ignore-eos", "--seed", "7"]
_CHECKS = ["--target", str(ROWS), "--near-duplicates", "0.9", "--choices", ",".join(f"w{n}" for n in range(40))]
COMMANDS = {
    "dataset": ["run", "topics.csv", "--template", "Tell of {{ topic }}.", "--system", "Be brief.", *_FLAGS],
    "target": ["run", "topics.csv", "--prompt-column", "topic", "-o", "out.jsonl", *_CHECKS],
    "openai": ["run", "batch.jsonl", *_FLAGS],
}


def write_inputs(folder):
    (folder / "topics.csv").write_text("topic,note\n" + "".join(f"Topic {row},né {row}\n" for row in range(ROWS)))
    bodies = [{"messages": [{"role": "user", "content": f"Row {row}"}]} for row in range(ROWS)]
    envelope = {"method": "POST", "url": "/v1/chat/completions"}
    lines = [json.dumps({"custom_id": f"row-{row}", **envelope, "body": body}) for row, body in enumerate(bodies)]
    (folder / "batch.jsonl").write_text("\n".join(lines) + "\n")


def finished_rows(data_dir):
    """Each with its outcome and the time at which it ended, which changes if it is generated again."""
    for path in data_dir.glob("runs/*/promptmill.db"):
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as ledger:
            return set(ledger.execute("SELECT row_index, finished_at, outcome FROM jobs WHERE state = 'completed'"))
    return set()


def _store(folder, command, target):
    write_tiny_llama(folder / MODEL)
    write_inputs(folder)
    # Slow steps, so that the kill lands while rows are running and waiting.
    (folder / "sitecustomize.py").write_text(
        "import time\nfrom promptmill.worker.engine.engine import Engine\nstep = Engine.step\n"
        "Engine.step = lambda self: time.sleep(0.1) or step(self)\n"
    )
    slowly = environment(**SETTINGS, max_batch=2) | {"PYTHONPATH": str(folder)}
    run = Process([*PROMPTMILL, *command], folder / "run.log", env=slowly)
    run.wait_for(lambda: len(finished_rows(folder / "data")) >= 3, "some rows")
    run.kill()
    [path] = folder.glob("data/runs/*/promptmill.db")
    target.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("UPDATE workers SET hostname = 'host'")
        (target / f"{path.parent.name}.sql").write_text("\n".join(connection.iterdump()) + "\n")


if __name__ == "__main__":
    for name, command in COMMANDS.items():
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            _store(Path(folder), command, FOLDER / "runs" / sys.argv[1] / name)
