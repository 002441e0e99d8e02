import json
import re

import pytest
from playwright.sync_api import expect

from promptmill.jobs.formats.writer import FileFormat
from promptmill.jobs.ledger import leases
from tests.api.console.helpers import CONTEXT_TOKENS, MARKUP, button, card, figure, hurry, start_dataset
from tests.harness.waiting import DEADLINE_S, wait_until

ROWS = 47


@pytest.fixture(scope="module")
def ended_batch(keyed_service):
    """Its first two rows are too long, and every other answers with markup."""
    prompts = ["語" * (CONTEXT_TOKENS // 3)] * 2 + [f"{MARKUP} {index}" for index in range(2, ROWS)]
    lines = "".join(json.dumps({"prompt": prompt}) + "\n" for prompt in prompts)
    batch_id = start_dataset(keyed_service, lines, "my rows.jsonl", choices=[MARKUP])
    keyed_service.batch_result(batch_id)
    return batch_id


def numbers(page):
    return page.locator("tbody button")


def test_a_batch_that_cannot_go_on_says_why(api, visit):
    with api.database.write() as connection:
        leases.expect_model(connection, MARKUP)
    try:
        page = visit(f"batches/{start_dataset(api, 'a prompt', 'rows.txt', model=MARKUP)}")
        expect(page.get_by_text(f"No worker serves {MARKUP}")).to_be_visible(timeout=1000 * DEADLINE_S)
    finally:
        with api.database.write() as connection:
            leases.forget_expected_model(connection, MARKUP)


def test_rows_are_paged_filtered_and_shown_as_text(api, visit, ended_batch):
    ended = [str(row["index"] + 1) for row in api.get(f"/v1/batches/{ended_batch}/rows", order="desc")["data"]]
    page = visit(f"batches/{ended_batch}")
    expect(numbers(page)).to_have_text(ended[:20])
    turns = [("Older", 20, 40), ("Older", 40, 47), ("Newer", 20, 40), ("Oldest", 27, 47), ("Newest", 0, 20)]
    for turn, start, end in turns:
        button(page, turn).click()
        expect(numbers(page)).to_have_text(ended[start:end])
    expect(button(page, "Newer")).to_be_disabled()

    numbers(page).first.click()
    expect(page.get_by_role("dialog").locator(".text")).to_have_text([f"{MARKUP} {int(ended[0]) - 1}", MARKUP])
    page.keyboard.press("Escape")
    expect(numbers(page).first).to_be_focused()

    button(page, "Failed").click()
    expect(page.locator("tbody .badge")).to_have_text(["Failed"] * 2)
    button(page, "Cancelled").click()
    expect(card(page, "Rows")).to_contain_text("No such rows")
    button(page, "2 rows: Context length exceeded").click()
    expect(page.locator("tbody .badge")).to_have_text(["Failed"] * 2)

    histograms = card(page, "Lengths and timings").get_by_role("img")
    expect(histograms).to_have_count(5)
    for histogram in histograms.all():
        assert sum(map(int, re.findall(r"(\d+) row", histogram.get_attribute("aria-label")))) == ROWS - 2


def test_a_row_shows_its_reasoning(api, visit):
    batch_id = start_dataset(api, "a prompt", "rows.txt", thinking=4, choices=[MARKUP])
    api.batch_result(batch_id)
    page = visit(f"batches/{batch_id}")
    numbers(page).first.click()
    expect(page.get_by_role("dialog").locator(".answers .label")).to_have_text(["reasoning", "answer"])


def test_every_format_downloads_what_the_api_exports(api, visit, ended_batch):
    page = visit(f"batches/{ended_batch}")
    button(page, "Download").click()

    def save(pressed):
        with page.expect_download() as started:
            pressed.click()
        return started.value.suggested_filename, started.value.path().read_bytes()

    def exported(**query):
        return api.http.get(f"/v1/batches/{ended_batch}/export", params=query).content

    saved = dict(save(each) for each in page.get_by_role("dialog").locator(".formats button").all())
    assert saved.keys() == {f"my rows.out.{extension}" for extension in FileFormat.__args__}
    assert saved.pop("my rows.out.xlsx").startswith(b"PK")  # it holds the time, so two never match
    for name, content in saved.items():
        assert content == exported(format=name.rpartition(".")[2])

    for rows in ("chat", "rejected"):
        page.get_by_role("combobox", name="Contents").select_option(rows)
        assert save(button(page, "JSONL")) == (f"my rows.{rows}.jsonl", exported(rows=rows))
    _, manifest = save(page.get_by_role("button", name="Manifest"))
    assert json.loads(manifest) == api.get(f"/v1/batches/{ended_batch}/manifest")


def test_a_download_that_fails_says_why(api, visit):
    batch_id = start_dataset(api, f"prompt,notes\nhello,{'x' * 40_000}\n", max_tokens=1)
    page = visit(f"batches/{batch_id}")
    button(page, "Download").click()
    button(page, "Excel").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("32,767")


def test_rows_arrive_live_and_the_batch_can_be_cancelled_and_retried(api, visit):
    batch_id = start_dataset(api, "prompt\nhello\n", samples=1500, max_tokens=1000, ignore_eos=True)
    page = visit(f"batches/{batch_id}")
    status, newest = page.locator(".title .badge"), numbers(page).first
    expect(newest).not_to_have_text(newest.text_content())

    newest.focus()
    expect(button(page, "Paused")).to_be_visible()
    held, completed = newest.text_content(), figure(page, "Rows completed")
    for _ in range(2):
        before = completed.text_content()
        wait_until(lambda before=before: hurry(page) or completed.text_content() != before, "more rows")
    assert newest.text_content() == held
    button(page, "Paused").click()
    expect(newest).not_to_have_text(held)

    button(page, "Cancel").click()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert api.batch(batch_id)["status"] == "in_progress"
    button(page, "Cancel").click()
    button(page, "Cancel batch").click()
    kept = api.batch_result(batch_id)["request_counts"]["completed"]
    hurry(page)
    expect(status).to_have_text("Cancelled")
    expect(figure(page, "Failed or cancelled")).to_have_text(f"{1500 - kept:,}")

    button(page, "Retry").click()
    expect(status).to_have_text("In progress")
    wait_until(lambda: api.batch(batch_id)["request_counts"]["completed"] > kept, "more rows")


def test_a_missed_target_shows_its_rejections_by_cause(api, visit):
    batch_id = start_dataset(api, "prompt\nhello\n", choices=["always this"], target=3, max_attempts=6)
    page = visit(f"batches/{batch_id}")
    expect(page.locator("#view")).to_contain_text("Only 1 of 3 rows passed in 6 attempts")
    expect(page.locator("tbody .badge")).to_have_text(["Accepted"])
    button(page, "5 rows: Duplicate").click()
    expect(page.locator("tbody .badge")).to_have_text(["Duplicate"] * 5)


def test_a_refused_file_lists_its_bad_lines(api, visit):
    batch_id = start_dataset(api, '{"prompt": "a"}\n{"prompt": \n{"prompt": ""}\n', "rows.jsonl")
    page = visit(f"batches/{batch_id}")
    expect(page.locator("#view")).to_contain_text("The file was refused")
    expect(page.get_by_role("listitem")).to_contain_text(["Line 2", "Line 3"])
