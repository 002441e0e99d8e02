import re
import shutil

import pytest
from playwright.sync_api import expect

from tests.api.console.helpers import button, field, figure
from tests.harness.runs import change, stored_run
from tests.release.stored.samples import restore_run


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


@pytest.mark.parametrize("kind", ["dataset", "finished-labels"])
def test_a_run_is_retried_or_calibrated_in_a_copy(api, visit, kind):
    folder = restore_run("0.2.0", kind, api.settings.data_dir)
    try:
        change(folder, f"UPDATE batches SET model = '{api.model}'")
        [run] = [batch for batch in api.get("/v1/batches", limit=100, order="asc")["data"] if batch["run"]]
        page, before = visit(f"batches/{run['id']}"), api.get(f"/v1/batches/{run['id']}/settings")
        (button(page, "Retry") if kind == "dataset" else field(page, "Calibrate")).click()
        button(page, "Start the copy").click()
        page.wait_for_url(lambda url: run["id"] not in url)
        expect(figure(page, "Rows completed")).to_have_text(str(before["input"]["rows"]))
        copied = api.get(f"/v1/batches/{page.url.rpartition('/')[2]}/settings")["request"]["dataset"]
        given = before["request"]["dataset"]
        assert bool(copied.pop("calibrate", False)) == (bool(given.get("calibrate")) != (kind == "finished-labels"))
        assert copied == {name: value for name, value in given.items() if name != "calibrate"}
        assert api.get(f"/v1/batches/{run['id']}/settings") == before
    finally:
        shutil.rmtree(folder, ignore_errors=True)
