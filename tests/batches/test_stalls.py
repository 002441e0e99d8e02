"""A real API in this process, so that its coordinator can be made to fail. The test plays the workers."""

import errno
import gc
import io
import json
import tracemalloc
from contextlib import closing
from dataclasses import replace

import pytest

from promptmill.api.app import create_app
from promptmill.batches import failures, stall
from promptmill.batches.coordinator import MOST_TASKS
from promptmill.batches.kinds.recipe.kind import RecipeKind
from promptmill.batches.kinds.recipe.running import RecipeRunner
from promptmill.core.settings import Settings
from promptmill.ledger import leases, pages, tables, transitions
from promptmill.pipeline.checks import Checks
from tests.harness.client import BATCH_ENDS
from tests.harness.ledger import (
    VARIANT,
    assert_counts_add_up,
    claim,
    completion,
    hold_lease,
    read_rows,
    row_ids,
    worker_row,
    write,
)
from tests.harness.waiting import wait_until


class Panic(BaseException):
    pass


class Api:
    def __init__(self, database_url):
        app = create_app(Settings(database_url=database_url, model=VARIANT.model))
        self.http, self.service = app.test_client(), app.extensions["promptmill"]
        self.database, self.close = self.service.database, self.service.close

    def create(self, rows, **dataset):
        file = (io.BytesIO(b"a prompt\n" * rows), "rows.txt")
        file_id = self.http.post("/v1/files", data={"purpose": "batch", "file": file}).json["id"]
        return self.http.post("/v1/batches", json={"input_file_id": file_id, "dataset": dataset}).json["id"]

    def start(self, rows, **dataset):
        write(self.database, hold_lease, worker_row("w1"))
        batch_id = self.create(rows, **dataset)
        wait_until(lambda: len(row_ids(self.database, batch_id)) == rows, "the rows")
        return batch_id

    def answer(self, batch_id, texts, start=0, logprobs=None):
        jobs = claim(self.database, row_ids(self.database, batch_id)[start : start + len(texts)])
        endings = [completion(job, text) for job, text in zip(jobs, texts, strict=True)]
        for ending in endings:
            ending.outcome["choices"][0]["logprobs"] = logprobs
        timings = dict.fromkeys(("queue_s", "first_token_s", "total_s", "prefill_s", "decode_s", "tokens_per_s"), 1)
        write(self.database, transitions.finish, [replace(ending, timings=timings) for ending in endings])

    def get(self, batch_id, part="", **query):
        return self.http.get(f"/v1/batches/{batch_id}{part}", query_string=query)

    def ended(self, batch_id):
        return wait_until(lambda: (found := self.get(batch_id).json)["status"] in BATCH_ENDS and found, "the end")

    def exported(self, batch_id, **query):
        return [json.loads(line) for line in self.get(batch_id, "/export", **query).text.splitlines()]


@pytest.fixture
def api(database, database_url, monkeypatch):
    monkeypatch.setattr(failures, "PAUSE_S", 0.01)
    monkeypatch.setattr(stall, "QUIET_S", 0)
    monkeypatch.setattr(stall, "UNEXPLAINED_QUIET_S", 0)
    with closing(Api(database_url)) as started:
        yield started


def fail_with(error):
    def fail(*arguments, **options):
        raise error

    return fail


def test_a_batch_says_which_worker_it_waits_for(api):
    def stall_with(variant=VARIANT, load=None, trouble=None):
        write(api.database, leases.retire, "w1", crashed=False)
        write(api.database, hold_lease, worker_row("w1", variant), load=load or {}, trouble=trouble)
        return api.get(batch_id).json["stall"]

    batch_id = api.start(2)
    assert "No worker serves a-model" in stall_with(VARIANT._replace(model="another"))["message"]
    other = stall_with(VARIANT._replace(tokenizer="b"))
    assert "with tokenizer a-tokenizer, but its worker now has tokenizer b." in other["message"]
    assert stall_with(trouble=(trouble := {"code": "redis_unavailable", "message": "Away."})) == trouble
    assert stall_with(load={"running": 4})["code"] == "workers_busy"
    assert stall_with()["code"] == "rows_not_taken"
    claim(api.database, row_ids(api.database, batch_id))
    assert api.get(batch_id).json["stall"] is None


@pytest.mark.parametrize("recent", [None, "worker", "rows", "crowd"])
def test_idle_workers_are_blamed_only_once_they_have_had_time_to_take_a_row(api, monkeypatch, recent):
    def turn_back(table, *times):
        with api.database.write() as connection:
            connection.execute(table.update().values({name: table.c[name] - 30 for name in times}))

    monkeypatch.setattr(stall, "UNEXPLAINED_QUIET_S", 20)
    monkeypatch.setattr(stall, "slowdown", lambda: 5 if recent == "crowd" else 1)
    batch_id = api.start(2)
    write(api.database, hold_lease, worker_row("w1"))
    turn_back(tables.batches, "created_at", "in_progress_at")
    if recent != "worker":
        turn_back(tables.workers, "started_at")
    if recent != "rows":
        turn_back(tables.jobs, "created_at")
    assert (api.get(batch_id).json["stall"] or {}).get("code") == (None if recent else "rows_not_taken")


@pytest.mark.parametrize("error", [Panic(), OSError("a damaged file")], ids=type)
def test_a_fault_that_repeats_fails_the_batch_with_its_rows_kept_and_a_retry_goes_on(api, monkeypatch, error):
    batch_id = api.start(4, min_chars=2)
    api.answer(batch_id, ["first"])
    wait_until(lambda: api.get(batch_id).json["dataset"]["accepted"])
    with monkeypatch.context() as patch:
        patch.setattr(RecipeRunner, "advance", fail_with(error))
        api.answer(batch_id, ["second"], start=1)
        failed = api.ended(batch_id)
    assert (failed["status"], failed["can_retry"], failed["stall"]) == ("failed", True, None)
    assert type(error).__name__ in failed["errors"]["data"][0]["message"]
    assert failed["output_file_id"]
    assert [row["output"] for row in api.exported(batch_id)] == ["first"]
    assert len(api.get(batch_id, "/rows", status="completed").json["data"]) == 2
    assert_counts_add_up(api.database, batch_id)

    assert api.http.post(f"/v1/batches/{batch_id}/retry").json["errors"] is None
    api.answer(batch_id, ["third", "fourth"], start=2)
    assert api.ended(batch_id)["status"] == "completed"
    assert [row["output"] for row in api.exported(batch_id)] == ["first", "second", "third", "fourth"]


def test_a_cancel_works_even_if_the_result_files_cannot_be_made(api, monkeypatch):
    monkeypatch.setattr(RecipeKind, "result_lines", fail_with(KeyError()))
    batch_id = api.start(2)
    api.answer(batch_id, ["kept"])
    api.http.post(f"/v1/batches/{batch_id}/cancel")
    cancelled = api.ended(batch_id)
    assert (cancelled["status"], cancelled["errors"]["data"][0]["code"]) == ("cancelled", "internal_error")
    assert [row["output"] for row in api.exported(batch_id)] == ["kept", None]


def test_batches_that_wait_for_the_disk_say_so_and_hold_up_no_other(api, monkeypatch):
    def check_input(kind, backend):
        if kind.batch.seed == 1:
            raise OSError(errno.ENOSPC, "No space left on device")
        return real(kind, backend)

    real = RecipeKind.check_input
    with monkeypatch.context() as patch:
        patch.setattr(failures, "PAUSE_S", 1)
        patch.setattr(RecipeKind, "check_input", check_input)
        waiting = [api.create(1, seed=1) for _ in range(MOST_TASKS + 1)]
        other = api.start(1, seed=2)
        api.answer(other, ["done"])
        assert api.ended(other)["status"] == "completed"
        assert all("No space left" in api.get(batch_id).json["stall"]["message"] for batch_id in waiting)
    wait_until(lambda: row_ids(api.database, waiting[0]), "the batch to go on")
    assert api.get(waiting[0]).json["stall"]["code"] != "disk_unavailable"


def test_an_answer_that_breaks_the_checks_is_rejected_alone(api, monkeypatch):
    real = Checks.fault
    monkeypatch.setattr(Checks, "fault", lambda *given: 1 / 0 if "odd" in given else real(*given))
    batch_id = api.start(3, min_chars=2)
    api.answer(batch_id, ["one", "odd", "two"])
    assert api.ended(batch_id)["dataset"]["rejected"] == {"check_failed": 1}
    assert [row["index"] for row in api.get(batch_id, "/rows", verdict="check_failed").json["data"]] == [1]
    assert api.get(batch_id, "/rows", verdict="duplicate").json["data"] == []
    misspelt = api.get(batch_id, "/rows", verdict="acepted")
    assert (misspelt.status_code, misspelt.json["error"]["param"]) == (400, "verdict")


def test_a_cancel_ends_many_rows_in_order_and_frees_the_checks(api):
    def checks():
        return sum(type(found) is Checks for found in gc.get_objects())

    gc.collect()
    before, batch_id = checks(), api.start(1200, near_duplicates=0.8)
    api.answer(batch_id, ["one"])
    api.answer(batch_id, ["two"], start=600)
    wait_until(lambda: api.get(batch_id).json["dataset"]["accepted"])
    assert checks() == before + 1
    api.http.post(f"/v1/batches/{batch_id}/cancel")
    assert api.ended(batch_id)["request_counts"] == {"total": 1200, "completed": 2, "failed": 1198}
    assert_counts_add_up(api.database, batch_id)
    order = [row.finish_seq for row in read_rows(api.database, batch_id) if row.state == "cancelled"]
    assert order == sorted(order)
    wait_until(lambda: checks() == before, "the checks to be freed", every_s=0.2)


def test_rows_with_large_logprobs_are_read_a_few_at_a_time_and_only_where_needed(api, monkeypatch):
    def peak_bytes(part, **query):
        tracemalloc.start()
        with api.get(batch_id, part, **query) as response:
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            assert response.status_code == 200
        return peak

    rows, row_bytes = 40, 2**18
    logprobs = [{"token": "a" * row_bytes, "logprob": -1, "bytes": [], "top_logprobs": []}]
    batch_id = api.start(rows, logprobs=1, min_chars=1)
    api.answer(batch_id, ["text"] * rows, logprobs=logprobs)
    api.ended(batch_id)
    for part, query in (("/manifest", {}), ("/summary", {}), ("/export", {"rows": "chat"})):
        assert peak_bytes(part, **query) < 6 * row_bytes

    monkeypatch.setattr(pages, "PAGE_BYTES", 3.5 * row_bytes)
    assert peak_bytes("/export") < rows * row_bytes / 2
    assert [row["logprobs"] for row in api.exported(batch_id)] == [logprobs] * rows
    seen, page = [], {"has_more": True, "next_after": 0}
    while page["has_more"]:
        page = api.get(batch_id, "/rows", after=page["next_after"]).json
        assert len(page["data"]) <= 3
        seen += [row["index"] for row in page["data"]]
    assert seen == list(range(rows))
