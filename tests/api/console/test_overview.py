import re
from contextlib import closing

from playwright.sync_api import expect

from tests.api.console.helpers import ENDLESS, MARKUP, button, card, field, figure, hurry, start_dataset
from tests.harness.processes import free_port
from tests.harness.service import Service

POSITIVE = re.compile("^[1-9]")


def test_it_shows_the_worker_the_queue_the_speed_and_a_running_batch(api, visit):
    filename = "<img src=x onerror=alert(1)>.csv"
    batch_id = start_dataset(api, "prompt\nhello\n", filename, samples=2000, max_tokens=1000, ignore_eos=True)
    [worker] = api.workers()
    page = visit()

    for text in (worker["model"], worker["kernel"], f"CPU {worker['cpus'][0]}", "8 of 8"):
        expect(card(page, "Workers")).to_contain_text(re.compile(re.escape(text).replace("CPU", "CPUs?")))
    expect(figure(page, "Queued")).to_have_text(re.compile(r"^1,\d\d\d$"))
    expect(figure(page, "Speed")).to_have_text(POSITIVE)
    expect(card(page, "Tokens a second").get_by_role("img")).to_have_accessible_name(re.compile("peak of [1-9]"))
    batch = card(page, "Batches").get_by_role("listitem").first
    expect(batch).to_contain_text(re.compile(r"[1-9]\d* of 2,000 completed.* tok/s · .* left"))

    batch.get_by_role("link", name=filename).click()
    expect(page).to_have_url(re.compile(f"#/batches/{batch_id}$"))
    expect(page.get_by_role("heading", level=1)).to_have_text(filename)


def test_two_workers_are_shown_whole_and_an_outage_is_marked_until_it_is_over(page, tiny_model, tmp_path):
    with closing(Service(tmp_path, model=tiny_model, workers=2, port=free_port())) as service:
        start_dataset(service, "prompt\nhello\n", samples=2000, max_tokens=1900, ignore_eos=True)
        page.goto(service.url)
        workers, lines = card(page, "Workers"), page.locator(".speed-chart .line")
        expect(figure(page, "Speed")).to_have_text(POSITIVE)
        expect(figure(page, "Queued")).to_have_text(POSITIVE)
        expect(workers.get_by_role("listitem")).to_have_count(2)
        for worker in workers.get_by_role("listitem").all():
            expect(worker).to_be_in_viewport(ratio=0.99)

        service.process.kill()
        hurry(page)
        expect(page.get_by_text("The figures on this page are old")).to_be_visible()
        expect(workers.locator(".amount")).to_have_text(["Out of reach"] * 2)
        expect(figure(page, "Speed")).not_to_have_text(re.compile(r"\d"))
        page.get_by_role("link", name="Playground", exact=True).click()
        field(page, "Prompt").fill("Anyone?")
        page.keyboard.press("Enter")
        expect(page.get_by_role("alert")).to_contain_text("The service does not answer")

        service.process.start()
        expect(page.get_by_role("alert")).to_contain_text("is back")
        expect(field(page, "Prompt")).to_have_value("Anyone?")
        page.go_back()
        expect(lines).to_have_count(2)
        expect(page.locator("main")).not_to_contain_text(re.compile("does not answer|are old|Out of reach"))


def test_a_recent_job_opens_streams_and_can_be_cancelled(api, visit):
    job_id = api.submit(prompt=MARKUP, seed=2**63 - 1, **ENDLESS)
    page = visit()
    expect(card(page, "Recent jobs")).to_contain_text(MARKUP)
    page.get_by_role("link", name=job_id).click()

    expect(page.locator(".answers .text")).not_to_be_empty()
    expect(page.locator(".badge")).to_have_text("Running")
    button(page, "Cancel job").click()
    expect(page.locator(".badge")).to_have_text("Cancelled")
    assert page.locator(".answers .text").text_content() == api.result(job_id)["choices"][0]["text"]
    expect(page.locator(".facts").first).to_contain_text(str(2**63 - 1))


def test_an_id_that_is_not_there_says_so(visit):
    page = visit()
    for missing in ("job_missing", "batch_missing"):
        field(page, "Open a job, batch or run by id").fill(f" {missing} ")
        page.keyboard.press("Enter")
        expect(page.locator("#view")).to_contain_text(f'with the id "{missing}"')
        page.get_by_role("link", name="Go to the overview").click()


def test_older_batches_are_a_page_away(api, visit):
    batch_ids = [start_dataset(api, "prompt\nhello\n", f"{index}.csv", max_tokens=1) for index in range(9)]
    batches = card(visit(), "Batches")
    expect(batches.get_by_role("link")).to_have_text([f"{index}.csv" for index in range(8, 0, -1)])
    button(batches, "Older").click()
    expect(batches.get_by_role("link").first).to_have_attribute("href", f"#/batches/{batch_ids[0]}")
    button(batches, "Newer").click()
    expect(batches.get_by_role("link").first).to_have_text("8.csv")


def test_an_encoders_workers_jobs_and_rows_are_shown(encoder_service, page):
    texts = [MARKUP[:20], *["a cat"] * 24]
    job_id = encoder_service.http.post("/v1/embeddings", json={"input": texts, "truncate": True}).headers[
        "x-request-id"
    ]
    batch_id = encoder_service.submit_batch([{"input": "a dog"}, {"input": ""}], "/v1/embeddings")
    page.goto(f"{encoder_service.url}/#/")
    expect(page.locator(".workers .tag", has_text="encoder")).to_have_count(2)
    page.get_by_role("link", name=job_id).click()
    expect(page.locator("main")).to_contain_text("And 5 more texts")
    expect(page.locator("main")).to_contain_text("25 vectors of 48 dimensions")
    page.goto(f"{encoder_service.url}/#/batches/{batch_id}")
    expect(card(page, "Rows")).to_contain_text("1 vector of 48 dimensions")
    expect(card(page, "Rows")).to_contain_text("The text is empty")
    expect(page.locator("main")).not_to_contain_text(re.compile("NaN|undefined"))
