from concurrent.futures import ThreadPoolExecutor

from promptmill.ledger import transitions
from promptmill.queueing.broker import bulk_queue
from promptmill.worker.engine_loop import EngineLoop
from promptmill.worker.intake import Intake
from promptmill.worker.publisher import Publisher
from promptmill.worker.recorder import Recorder
from tests.harness.ledger import VARIANT, add_batch, read_rows, row_ids, worker_row, write
from tests.harness.waiting import wait_until
from tests.worker.engine.driving import engine_for


class Panic(BaseException):
    """As Rust libraries raise."""


def test_a_panic_while_tokenizing_fails_only_that_job(database, tiny_model, monkeypatch):
    batch_id = add_batch(database, 3)
    job_ids = row_ids(database, batch_id)
    write(database, transitions.send, job_ids, bulk_queue(VARIANT))
    engine, publisher = engine_for(tiny_model), Publisher(None)
    prepare = engine.prepare

    def panic_on_the_second(task):
        if task.job_id.startswith(job_ids[1]):
            raise Panic("retry limit")
        return prepare(task)

    def have_ended():
        recorder.tick()
        return all(row.finished_at for row in read_rows(database, batch_id))

    monkeypatch.setattr(engine, "prepare", panic_on_the_second)
    recorder = Recorder(database, worker_row("w1"), publisher)
    loop = EngineLoop(engine, recorder, publisher, stall_timeout_s=600)
    with ThreadPoolExecutor() as pool:
        pool.submit(loop.run)
        try:
            Intake(engine, recorder, loop, on_bulk_claim=lambda: None).take(job_ids)
            wait_until(have_ended, "the rows to end")
        finally:
            loop.stop()
    rows = read_rows(database, batch_id)
    assert [(row.state, row.attempt) for row in rows] == [("completed", 1), ("failed", 1), ("completed", 1)]
    assert rows[1].error["code"] == "internal_error"
    assert "Panic: retry limit" in rows[1].error["message"]
