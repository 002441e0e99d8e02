import json
import re

import pytest
from playwright.sync_api import expect

from promptmill.files.writer import FileFormat
from promptmill.ledger import leases
from tests.api.console.helpers import (
    CONTEXT_TOKENS,
    ENDLESS,
    MARKUP,
    button,
    card,
    choice,
    field,
    figure,
    hurry,
    start_dataset,
)
from tests.harness.waiting import wait_until

ROWS = 47
FUNCTION = {"name": "pick", "parameters": {"type": "object", "properties": {"n": {"enum": [1]}}, "required": ["n"]}}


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


def test_work_for_a_model_without_a_worker_says_so_wherever_it_is_shown(api, visit):
    with api.database.write() as connection:
        leases.expect_model(connection, MARKUP)
    try:
        page = visit(f"batches/{start_dataset(api, 'a prompt', 'rows.txt', model=MARKUP)}")
        cause = page.get_by_text(f"No worker serves {MARKUP}")
        expect(cause).to_be_visible()
        expect(page.locator(".title .badge.warn")).to_have_text("Stalled")
        expect(page.locator(".pulse.warn")).to_have_text("Work is stalled")
        expect(card(visit(), "Batches").get_by_role("listitem").first).to_contain_text(re.compile("No worker.*Stalled"))

        choice(visit("playground"), "Model").select_option(MARKUP)
        field(page, "Prompt").fill("Anyone?")
        page.keyboard.press("Enter")
        expect(cause).to_be_visible()
        button(page, "Stop").click()
        expect(cause).to_be_hidden()
    finally:
        with api.database.write() as connection:
            leases.forget_expected_model(connection, MARKUP)


def test_rows_are_paged_filtered_and_shown_as_text(api, visit, ended_batch):
    ended = [str(row["index"] + 1) for row in api.get(f"/v1/batches/{ended_batch}/rows", order="desc")["data"]]
    page = visit(f"batches/{ended_batch}")
    expect(numbers(page)).to_have_text([str(number) for number in range(1, 21)])
    button(page, "Last").click()
    expect(numbers(page)).to_have_text([str(number) for number in range(ROWS - 19, ROWS + 1)])
    field(page, "Order").select_option("Newest first")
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


def test_rows_are_searched(visit, ended_batch):
    page = visit(f"batches/{ended_batch}")
    field(page, "Search rows").fill("</MARQUEE> 4")
    expect(numbers(page)).to_have_text(["5", *map(str, range(41, ROWS + 1))])
    button(page, "Failed").click()
    expect(card(page, "Rows")).to_contain_text("No row has that text")
    field(page, "Search rows").fill("語語")
    expect(numbers(page)).to_have_text(["1", "2"])


def test_a_row_shows_its_reasoning_and_its_calls(api, visit):
    calling = {"tools": [{"type": "function", "function": FUNCTION}], "tool_choice": "required", "max_tokens": 90}
    page = visit(f"batches/{start_dataset(api, 'a prompt', 'rows.txt', thinking=4, seed=1, **calling)}")
    expect(page.locator("tbody")).to_contain_text(re.compile(r'Reasoning: .*pick\({"n": 1}\)', re.DOTALL))
    numbers(page).first.click()
    expect(page.get_by_role("dialog").locator(".answers .label").first).to_have_text("reasoning")
    expect(page.get_by_role("dialog").locator(".answers")).to_contain_text('pick({"n": 1})')


def test_a_batch_is_renamed_and_deleted(api, visit):
    batch_id = start_dataset(
        api, "topic\nbees\n", template=f"{MARKUP} {{{{ topic }}}}", max_tokens=1, top_k=3, ignore_eos=True
    )
    file_id = api.post(f"/v1/batches/{batch_id}", metadata={"team": "a"})["input_file_id"]
    page = visit(f"batches/{batch_id}")
    expect(card(page, "Settings").locator(".text")).to_have_text(f"{MARKUP} {{{{ topic }}}}")
    expect(card(page, "Settings").locator(".facts")).to_contain_text("Top k3")
    expect(page.locator(".notice.warn")).to_have_text("1 of 1 answer reached the limit that “Max tokens” sets.")
    button(page, "Rename").click()
    page.keyboard.type(MARKUP)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text(MARKUP)
    assert api.batch(batch_id)["metadata"] == {"team": "a", "name": MARKUP}

    visit().get_by_role("link", name=MARKUP).click()
    button(page, "Delete").click()
    page.keyboard.press("Escape")
    assert api.batch(batch_id)
    button(page, "Delete").click()
    field(page, "Also delete the service's copy of rows.csv").check()
    button(page, "Delete batch").click()
    expect(card(page, "Batches").locator(".loading")).to_have_count(0)
    page.wait_for_url(re.compile("#/$"))
    expect(page.get_by_role("link", name=MARKUP)).to_have_count(0)
    assert [api.http.get(path).status_code for path in (f"/v1/batches/{batch_id}", f"/v1/files/{file_id}")] == [404] * 2


def test_every_format_downloads_what_the_api_exports(api, visit, ended_batch):
    page = visit(f"batches/{ended_batch}")
    button(page, "Download").click()

    def save(pressed):
        with page.expect_download() as started:
            pressed.click()
        return started.value.suggested_filename, started.value.path().read_bytes()

    def exported(**query):
        return api.http.get(f"/v1/batches/{ended_batch}/export", params=query).content

    expect(page.get_by_role("dialog")).to_contain_text(re.compile("apostrophe.*JSONL.* exact"))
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
    page.get_by_label("Group the report by").fill("prompt")
    report = api.http.get(f"/v1/batches/{ended_batch}/report", params={"by": "prompt"})
    assert save(page.get_by_role("button", name="Report:")) == ("my rows.report.html", report.content)


def test_conversations_have_cut_off_answers_only_on_request(api, visit):
    batch_id = start_dataset(api, "prompt\nhello\n", max_tokens=3, min_tokens=3, logit_bias={"100": 100})
    page = visit(f"batches/{api.batch_result(batch_id)['id']}")
    button(page, "Download").click()
    page.get_by_role("combobox", name="Contents").select_option("chat")
    for keeps in (False, True):
        field(page, "Keep cut-off answers").set_checked(keeps)
        with page.expect_download() as saved:
            button(page, "JSONL").click()
        assert len(saved.value.path().read_text().splitlines()) == keeps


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

    expect(field(page, "Order")).to_have_value("input")

    button(page, "Retry").dblclick()
    expect(status).to_have_text("In progress")
    expect(page.get_by_role("alert").or_(page.get_by_role("dialog"))).to_have_count(0)
    wait_until(lambda: api.batch(batch_id)["request_counts"]["completed"] > kept, "more rows")


def test_an_open_row_follows_a_retry(api, visit):
    wait_until(lambda: not api.workers()[0]["load"].get("waiting"), "an earlier test's rows to go")
    busy = start_dataset(api, "prompt\nhello\n", samples=64, **ENDLESS)
    wait_until(lambda: api.workers()[0]["load"].get("waiting"), "a full worker")
    batch_id = start_dataset(api, "prompt\nhello\n", "People v1.final", max_tokens=1)
    wait_until(lambda: api.batch(batch_id)["request_counts"]["total"], "its row")
    for stopped in (batch_id, busy):
        api.post(f"/v1/batches/{stopped}/cancel")
        api.batch_result(stopped)
    page = visit(f"batches/{batch_id}")
    numbers(page).click()
    expect(page.get_by_role("dialog").locator(".badge")).to_have_text("Cancelled")
    api.post(f"/v1/batches/{batch_id}/retry")
    expect(page.get_by_role("dialog").locator(".badge")).to_have_text("Completed")

    page.keyboard.press("Escape")
    button(page, "Download").click()
    with page.expect_download() as started:
        button(page, "CSV").click()
    assert started.value.suggested_filename == "People v1.final.out.csv"


def test_a_missed_target_shows_its_rejections_by_cause(api, visit):
    batch_id = start_dataset(api, "prompt\nhello\n", choices=["always this"], target=3, max_attempts=6)
    page = visit(f"batches/{batch_id}")
    expect(page.locator("#view")).to_contain_text("1 of 3 rows passed in 6 attempts")
    expect(page.locator(".title .badge")).to_have_text("Fell short")
    expect(page.locator("tbody .badge")).to_have_text(["Accepted"])
    button(page, "5 rows: Duplicate").click()
    expect(page.locator("tbody .badge")).to_have_text(["Duplicate"] * 5)


def test_a_batch_without_a_usable_row_looks_failed_and_names_the_cause(api, visit):
    schema = {"type": "object", "properties": {"n": {"type": "string", "minLength": 1}}, "required": ["n"]}
    answers = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}, "temperature": 0}
    batch_id = start_dataset(api, "prompt\nhello\n", **answers, max_tokens=12, target=3, max_attempts=4)
    page = visit(f"batches/{batch_id}")
    expect(page.locator(".title .badge.bad")).to_have_text("None accepted")
    expect(page.locator(".notice.bad")).to_contain_text(re.compile("0 of 3 rows .* cut off .* Raise “Max tokens”"))
    manifest = api.get(f"/v1/batches/{batch_id}/manifest")
    assert manifest["counts"]["closed_early"] == manifest["rejected"]["cut_off"] == 1  # another round would repeat it

    button(page, "Download").click()
    page.get_by_role("combobox", name="Contents").select_option("rejected")
    expect(field(page, "A column for each field of a JSON answer")).to_be_checked()
    with page.expect_download() as started:
        button(page, "JSONL").click()
    lines = list(map(json.loads, started.value.path().read_bytes().splitlines()))
    assert [(line["rejected"], line["n"]) for line in lines] == [("cut_off", json.loads(lines[0]["output"])["n"])]

    visit(f"batches/{start_dataset(api, '語' * (CONTEXT_TOKENS // 3), 'long.txt')}")
    expect(page.locator(".title .badge.bad")).to_have_text("All failed")
    expect(page.locator(".notice.bad")).to_contain_text("The commonest cause is context length exceeded")
    expect(card(visit(), "Batches").locator(".badge.bad").first).to_have_text("All failed")
