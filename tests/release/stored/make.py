"""Has a release make its sample: databases, and what it said of them, for later versions to open.

For each release, run `python -m tests.release.stored.make VERSION PYTHON`, where PYTHON has that release installed.
Keep the samples of earlier ones as they are.
"""

import base64
import json
import lzma
import sqlite3
import sys
import tempfile
import time
from contextlib import ExitStack, chdir, closing, contextmanager
from pathlib import Path

from tests.harness.client import Client, checked
from tests.harness.processes import PROMPTMILL, Process, environment
from tests.harness.service import api_url
from tests.harness.waiting import wait_until
from tests.release.stored.cases import BATCHES, CANCELLED, JOB, MODEL, RUNS, SETTINGS, write_inputs
from tests.release.stored.samples import FOLDER
from tests.tiny_models import write_tiny_llama

_EXPORTS = [
    *(f"export?format={name}" for name in ("jsonl", "json", "csv", "tsv", "parquet")),
    *(f"export?rows={rows}&format={name}" for rows in ("chat", "rejected") for name in ("jsonl", "csv")),
    *("export?schema_columns=true", "export?rows=chat&drop_cut_off=true", "export?input_rows=place"),
]
_REPORTS = ["manifest", "rows?limit=1000", "summary", "settings", "labels", "card", "comparison", "recipe"]
_SO_FAR = ["export?format=jsonl", "export?rows=rejected&format=jsonl", "rows?limit=1000"]
_SETTLED_S = 3

# The file `gate` says how many more jobs the engine runs. It never starts the rest, apart from one, so that the
# finished rows have a gap. With `slow` there, a cancel finds rows half written.
_GATE = """
import itertools, pathlib, sys, time
if "worker" in sys.orig_argv:
    from promptmill.worker.engine.engine import Engine
    add, step, gate, counts = Engine.add, Engine.step, pathlib.Path("gate"), {}
    def gated(self, job):
        if gate.exists():
            text = gate.read_text()
            beyond = next(counts.setdefault(text, itertools.count())) - int(text.split()[0])
            if beyond == 0 or beyond > 1:
                sys._getframe(1).f_locals["claim"].admitted.set()  # or the worker would take no more
                return gate.with_name("held").touch()
        add(self, job)
    Engine.add = gated
    Engine.step = lambda self: time.sleep(0.1 * gate.with_name("slow").exists()) or step(self)
"""


@contextmanager
def _workplace():
    with tempfile.TemporaryDirectory() as name, chdir(name):
        write_tiny_llama(Path(MODEL))
        write_inputs(Path())
        Path("sitecustomize.py").write_text(_GATE)
        yield


@contextmanager
def _started(python, *arguments):
    variables = environment(**SETTINGS, cache_dir="cache", port=0, workers=1, max_batch=512)
    process = Process([python, *PROMPTMILL[1:], *arguments], Path("log"), env=variables | {"PYTHONPATH": "."})
    try:
        yield process
    finally:
        process.kill()


@contextmanager
def _gated(jobs, name):
    Path("held").unlink(missing_ok=True)
    Path("gate").write_text(f"{jobs} {name}")
    yield
    wait_until(Path("held").exists, f"{name} to reach the gate")
    time.sleep(_SETTLED_S)


def _dump(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("UPDATE workers SET hostname = 'host'")
        return "\n".join(connection.iterdump())


def _submit(service, case):
    request = dict(case.request)
    if case.input:
        upload = {"file": (case.input, Path(case.input).read_bytes())}
        file = checked(service.http.post("/v1/files", data={"purpose": "batch"}, files=upload)).json()
        request["input_file_id"] = file["id"]
    return service.post("/v1/batches", **request)["id"]


def _described(service, batch_id, routes):
    """Only the routes that this release has, and that apply to the batch."""
    batch = service.batch(batch_id)
    paths = [f"/v1/batches/{batch_id}/{route}" for route in routes]
    paths += [f"/v1/files/{batch[name]}/content" for name in ("output_file_id", "error_file_id") if batch[name]]
    replies = {path: reply for path in paths if (reply := service.http.get(path)).is_success}
    kept = {path: base64.b64encode(r.content).decode() if "parquet" in path else r.text for path, r in replies.items()}
    return {"batch": batch, "replies": kept}


def _cancelled(service):
    Path("slow").touch()
    batch_id = _submit(service, CANCELLED)
    wait_until(lambda: service.batch(batch_id)["request_counts"]["completed"] >= 4)
    service.post(f"/v1/batches/{batch_id}/cancel")
    Path("slow").unlink()
    return batch_id


def _service_sample(version, python):
    cases = {name: case for name, case in BATCHES.items() if case.since <= version}
    with _workplace(), _started(python, "serve") as process:
        service = Client(api_url(process))
        jobs = [service.generate(**JOB), service.generate(prompt=[1] * 2, logit_bias={"999999": 1})]
        ended = {"cancelled": _cancelled(service)} | {name: _submit(service, case) for name, case in cases.items()}
        for batch_id in ended.values():
            service.batch_result(batch_id)
        finished = {name: _described(service, batch_id, _EXPORTS + _REPORTS) for name, batch_id in ended.items()}
        service.batch_result(to_retry := _cancelled(service))
        retried = _described(service, to_retry, _SO_FAR)
        with closing(sqlite3.connect("data/promptmill.db")) as connection, connection:
            if version > "0.1.0":  # or the same recipes would find every answer there
                connection.execute("DELETE FROM cells")
        begun = {}
        for name, case in cases.items():
            if case.jobs_before_kill:
                with _gated(case.jobs_before_kill, name):
                    begun[name] = _submit(service, case)
        unfinished = {name: _described(service, batch_id, _SO_FAR) for name, batch_id in begun.items()}
        with _gated(-2, "job"):
            waiting_job = service.submit(**JOB)
        just_created = _submit(service, cases["template"])
        process.kill()
        unfinished["just-created"] = {"batch": {"id": just_created}, "replies": {}}
        sample = {"jobs": jobs, "waiting_job": waiting_job, "finished": finished, "unfinished": unfinished}
        return {"sql": _dump("data/promptmill.db"), **sample, "retried": retried}


def _run_sample(python, case):
    with _workplace():
        if case.jobs_before_kill:
            with ExitStack() as running, _gated(case.jobs_before_kill, case.arguments):
                running.enter_context(_started(python, *case.arguments))
        else:
            with _started(python, *case.arguments) as process:
                assert process.popen.wait() == 0, process.log
        databases = {str(path.relative_to("data")): _dump(path) for path in Path("data").rglob("promptmill.db")}
        if case.jobs_before_kill:
            [run] = Path("data/runs").iterdir()  # a service of another model shows its rows, and adds none
            with _started(python, "serve", "--data-dir", run, "--model", f"./{MODEL}") as process:
                service = Client(api_url(process))
                [batch] = service.get("/v1/batches")["data"]
                return {"databases": databases, **_described(service, batch["id"], _SO_FAR)}
        return {
            "databases": databases,
            "files": {path.name: path.read_bytes().decode() for path in Path().glob("out.*")},
        }


def main(version, python):
    sample = {"service": _service_sample(version, python)}
    sample["runs"] = {name: _run_sample(python, case) for name, case in RUNS.items() if case.since <= version}
    (FOLDER / f"{version}.json.xz").write_bytes(lzma.compress(json.dumps(sample).encode(), preset=9))


if __name__ == "__main__":
    main(*sys.argv[1:])
