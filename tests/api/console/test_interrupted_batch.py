import time
from concurrent.futures import ThreadPoolExecutor

from playwright.sync_api import expect
from sqlalchemy import update

from promptmill.ledger import leases
from promptmill.ledger.tables import batches
from tests.api.console.helpers import ENDLESS, button, card, field, figure, hurry, start_dataset
from tests.harness.processes import free_port
from tests.harness.service import api_url
from tests.harness.waiting import wait_until

ROWS, ROW_TOKENS = 64, 700


def test_the_causes_add_up_when_rows_were_cancelled_as_they_ran(api, visit):
    batch_id = start_dataset(api, "prompt\nhello\n", samples=ROWS, **ENDLESS)
    wait_until(lambda: api.get("/v1/stats")["queue"]["running_rows"], "running rows")
    api.post(f"/v1/batches/{batch_id}/cancel")
    api.batch_result(batch_id)
    assert {row["error"] is None for row in api.get(f"/v1/batches/{batch_id}/rows", limit=ROWS)["data"]} == {
        True,
        False,
    }
    page = visit(f"batches/{batch_id}")
    expect(figure(page, "Failed or cancelled")).to_have_text(str(ROWS))
    expect(card(page, "Errors and rejections").get_by_role("button")).to_have_text([f"{ROWS} rows"])


def test_a_cancel_a_wait_a_retry_and_a_hard_kill_lose_no_row_and_count_no_pause(
    start_service, postgres_server, page, brake
):
    brake.apply(step_s=0.002)
    api = start_service(database_url=postgres_server.new_database(), port=free_port(), max_batch=8)
    page.goto(api.url)
    began = time.monotonic()
    batch_id = start_dataset(api, "prompt\nhello\n", samples=ROWS, max_tokens=ROW_TOKENS, ignore_eos=True)
    path, status = f"/v1/batches/{batch_id}", page.locator(".title .badge")

    def completed():
        return api.batch(batch_id)["request_counts"]["completed"]

    def killed_after_a_row():
        with api.database.write():  # so that no row ends between the look and the kill
            if has_a_row := completed() > kept:
                api.process.kill()
        return has_a_row

    wait_until(completed, "a row", every_s=0.01)
    api.post(f"{path}/cancel")
    api.batch_result(batch_id)
    most_working_s, kept = time.monotonic() - began, completed()
    with api.database.write() as connection:  # an hour passes
        times = ("created_at", "first_sent_at", "last_finished_at")
        connection.execute(update(batches).values({name: batches.c[name] - 3600 for name in times}))

    page.goto(f"{api.url}/#/batches/{batch_id}")
    expect(figure(page, "Failed or cancelled")).to_have_text(str(ROWS - kept))
    expect(card(page, "Errors and rejections").get_by_role("button")).to_have_text([f"{ROWS - kept} rows"])
    began = time.monotonic()
    with ThreadPoolExecutor() as pool:  # a slow browser could return from the click after the retry has ended
        killing = pool.submit(wait_until, killed_after_a_row, "a row of the retry")
        button(page, "Retry").click()
    killing.result()
    brake.release()
    most_working_s += time.monotonic() - began
    expect(page.locator("#banner")).to_contain_text("does not answer")
    with api.database.read() as connection:
        assert connection.scalar(batches.select().with_only_columns(batches.c.completed)) < ROWS
        wait_until(lambda: connection.execute(leases.EXPIRED).first(), "the dead worker's lease to end")

    began = time.monotonic()
    api.process.start()
    api_url(api.process)
    batch = api.batch_result(batch_id)
    most_working_s += time.monotonic() - began
    hurry(page)
    expect(status).to_have_text("Completed")
    expect(figure(page, "Rows completed")).to_have_text(str(ROWS))
    expect(card(page, "Errors and rejections")).to_have_count(0)
    expect(page.locator("body")).not_to_contain_text("does not answer")
    field(page, "Order").select_option("Input order")
    expect(page.locator("tbody button")).to_have_text([str(number) for number in range(1, 21)])
    assert len(api.file_lines(batch["output_file_id"])) == ROWS

    working_s = batch["progress"]["working_s"]
    assert api.get(f"{path}/manifest")["timings"]["generating_s"] / 2 < working_s < most_working_s
    assert ROWS * ROW_TOKENS / most_working_s < batch["progress"]["tokens_per_s"]
    expect(figure(page, "Took")).not_to_contain_text("h")
