import json
import re

from playwright.sync_api import expect

from tests.api.console.helpers import MARKUP, answer_format, button, card, field, figure, fill_in, hurry
from tests.harness.waiting import wait_until

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0, "maximum": 999}}, "required": ["n"]}
DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.querySelector(".drop-zone").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def choose(page, name, text):
    field(page, "Input file").set_input_files({"name": name, "mimeType": "text/plain", "buffer": text.encode()})


def started_rows(api, page):
    button(page, "Start batch").click()
    page.wait_for_url(re.compile("#/batches/"))
    batch = api.batch_result(page.url.rpartition("/")[2])
    hurry(page)
    expect(page.locator(".title .badge")).to_have_text("Completed")
    return api.get(f"/v1/batches/{batch['id']}/rows")["data"]


def test_a_dropped_file_becomes_a_dataset(api, visit):
    page = visit("new")
    preview, cell = card(page, "Preview"), MARKUP.replace('"', "'")
    page.evaluate(DROP, ["prices.csv", f"topic,<marquee>Price (USD)\n{cell},007\nbees,2\n"])
    expect(preview).to_contain_text("Write a template")

    button(page, "topic").click()
    page.keyboard.type(" costs ")
    button(page, "<marquee>Price (USD)").click()
    expect(preview.locator(".text")).to_have_text([f"{cell} costs 007", "bees costs 2"])

    answer_format(page).select_option("schema")
    schema = json.dumps(SCHEMA | {"additionalProperties": False})
    fill_in(page, {"Temperature": 1.5, "Max tokens": 60, "Seed": 5, "Target rows": 4, "JSON schema": schema})
    accepted = [row for row in started_rows(api, page) if row["verdict"] == "accepted"]
    expect(figure(page, "Rows accepted")).to_have_text("4")
    assert len({json.loads(row["choices"][0]["text"])["n"] for row in accepted}) == 4
    assert {(row["request"]["temperature"], row["request"]["max_tokens"]) for row in accepted} == {(1.5, 60)}

    page.go_back()
    expect(field(page, "Target rows")).to_have_value("4")


def test_mistakes_are_named_and_start_nothing(api, visit):
    page = visit("new")
    preview, batches = card(page, "Preview"), api.get("/v1/batches", limit=1)["first_id"]
    button(page, "Start batch").click()
    expect(page.get_by_role("alert")).to_contain_text("Choose a file first")

    choose(page, "replaced.csv", "")
    expect(preview.locator(".bad")).to_be_visible()
    choose(page, "topics.csv", "topic,level\nbees,1\n")
    fill_in(page, {"Template": "About {{ topik }}"})
    expect(preview).to_contain_text("Did you mean topic?")
    button(page, "Start batch").click()
    expect(page.get_by_role("alert")).to_contain_text("not started")

    fill_in(page, {"Template": "About {{ topic }}", "Top p": 3})
    expect(field(page, "Top p")).to_have_attribute("aria-invalid", "true")
    answer_format(page).select_option("schema")
    fill_in(page, {"Top p": "", "JSON schema": "{"})
    button(page, "Start batch").click()
    expect(page.get_by_role("alert")).to_contain_text("“JSON schema” is not valid JSON")
    expect(field(page, "JSON schema")).to_be_focused()

    assert api.get("/v1/batches", limit=1)["first_id"] == batches
    wait_until(lambda: "replaced.csv" not in [file["filename"] for file in api.get("/v1/files")["data"]])


def test_an_openai_batch_file_runs_on_the_chosen_model(api, visit):
    page = visit("new")
    body = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "hello"}]}
    choose(
        page, "in.jsonl", json.dumps({"custom_id": "a", "method": "POST", "url": "/v1/chat/completions", "body": body})
    )
    expect(card(page, "Preview")).to_contain_text(re.compile("OpenAI batch file.*hello"))
    expect(field(page, "Template")).to_be_hidden()
    fill_in(page, {"Max tokens": 3})
    [row] = started_rows(api, page)
    assert (row["custom_id"], row["model"], row["request"]["max_tokens"]) == ("a", api.model, 3)
