"""Stores a small database of the current schema, and what the API says of it, for later versions to open.

Run `python -m tests.release.stored.make` for each new migration. Keep the files of released schemas as they are.
"""

import json
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from promptmill.ledger.tables import SCHEMA_REVISION
from tests.harness.service import Service
from tests.harness.waiting import wait_until
from tests.tiny_models import write_tiny_llama

FOLDER = Path(__file__).resolve().parent
MODEL = "tiny-llama"
REQUEST = {"prompt": "héllo", "max_tokens": 4, "ignore_eos": True, "seed": 1}


def fill(folder):
    with closing(Service(folder, model=MODEL, cache_dir=folder / "cache")) as service:
        jobs = [service.generate(**REQUEST), service.generate(prompt=[1] * 2, logit_bias={"999999": 1})]
        batch = service.batch_result(service.submit_batch([REQUEST, {"prompt": "a", "temperature": -1}]))
        files = {batch[name]: service.file_lines(batch[name]) for name in ("output_file_id", "error_file_id")}
    # A service whose worker has another model leaves the rest waiting.
    with closing(Service(folder, model=f"./{MODEL}", cache_dir=folder / "cache")) as service:
        waiting_job = service.submit(model=MODEL, **REQUEST)
        waiting_batch = service.submit_batch([{"model": MODEL, **REQUEST}] * 2)
        wait_until(lambda: service.batch(waiting_batch)["status"] == "in_progress")
    return {"jobs": jobs, "batch": batch, "files": files, "waiting_job": waiting_job, "waiting_batch": waiting_batch}


def main():
    with tempfile.TemporaryDirectory() as name, chdir(name):
        folder = Path(name)
        write_tiny_llama(folder / MODEL)
        contents = fill(folder)
        with closing(sqlite3.connect(folder / "data" / "promptmill.db")) as connection:
            connection.execute("UPDATE files SET expires_at = NULL")
            connection.execute("UPDATE batches SET expires_at = 4e9 WHERE status = 'in_progress'")
            (FOLDER / f"{SCHEMA_REVISION}.sql").write_text("\n".join(connection.iterdump()) + "\n")
    (FOLDER / f"{SCHEMA_REVISION}.json").write_text(json.dumps(contents) + "\n")


if __name__ == "__main__":
    main()
