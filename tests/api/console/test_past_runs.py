import re
import shutil

from playwright.sync_api import expect

from tests.api.console.helpers import button, field
from tests.harness.runs import stored_run


def test_a_run_of_the_first_release_is_opened_read_and_deleted(api, visit):
    folder = stored_run(api.settings.data_dir, "dataset")
    try:
        [batch] = [batch for batch in api.get("/v1/batches", limit=100, order="asc")["data"] if batch["run"]]
        page = visit()
        field(page, "Open a job, batch or run by id").fill(folder.name[:6])
        page.keyboard.press("Enter")
        expect(page).to_have_url(re.compile(f"#/batches/{batch['id']}$"))
        expect(page.get_by_role("heading", name="topics.csv")).to_be_visible()
        expect(page.get_by_text("Interrupted", exact=True)).to_be_visible()
        expect(page.get_by_text("Tell of Topic 0.")).to_be_visible()
        expect(button(page, "Cancel")).to_have_count(0)

        button(page, "Delete").click()
        button(page, "Delete batch").click()
        page.wait_for_url(re.compile("#/$"))
        assert not folder.exists()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
