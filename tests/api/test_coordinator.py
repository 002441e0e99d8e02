"""The work that API processes do in the background."""

from sqlalchemy import select

from promptmill.ledger.tables import batches, file_chunks, files, jobs
from tests.api.helpers import SHORT, batch_file, create_batch, run_batch, upload
from tests.harness.waiting import wait_until


def test_another_process_goes_on_where_a_killed_one_stopped_and_cursors_still_hold(start_api):
    api, rows = start_api(), 6000
    content = batch_file([SHORT if row % 100 else {} for row in range(rows)]).replace(b"\n", b"\n\n")
    path = f"/v1/batches/{create_batch(api, content)['id']}"
    before = api.get(f"{path}/rows", wait=60)
    api.restart()

    wait_until(lambda: api.scalars(select(batches.c.total)) == [rows], "the rest of the rows", every_s=0.1)
    assert api.scalars(select(jobs.c.custom_id).order_by(jobs.c.row_index)) == [f"row-{row}" for row in range(rows)]
    after = api.get(f"{path}/rows", after=before["next_after"])
    assert [row["index"] for row in before["data"] + after["data"]] == list(range(0, rows, 100))


def test_retention_removes_what_has_ended_and_nothing_that_is_still_needed(start_api, database_url):
    api = start_api(database_url=database_url, retention_days=1)
    waiting_job, ended_job = api.submit(**SHORT), api.submit(**SHORT)
    waiting = create_batch(api, batch_file([SHORT]))
    api.post(f"/v1/jobs/{ended_job}/cancel")
    upload(api, b"unused")
    assert run_batch(api, batch_file([{}]))["error_file_id"]

    start_api(database_url=database_url, retention_days=0.5 / 86400)  # earlier, it could take a file before its batch
    wait_until(lambda: api.scalars(select(files.c.id)) == [waiting["input_file_id"]], "the files to go", every_s=0.2)
    wait_until(lambda: api.scalars(select(batches.c.id)) == [waiting["id"]], "the batch to go")
    assert api.scalars(select(file_chunks.c.file_id)) == [waiting["input_file_id"]]
    assert api.scalars(select(jobs.c.id).where(jobs.c.batch_id.is_(None))) == [waiting_job]
