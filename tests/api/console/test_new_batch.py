import gzip
import json
import re

import pytest
from playwright.sync_api import expect

from promptmill.client.inputs.folder import pack_documents
from promptmill.client.reporting import Reporter
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.preview import CHECKED_ROWS
from tests.api.console.helpers import (
    MARKUP,
    answer_format,
    button,
    card,
    choice,
    choose,
    field,
    figure,
    fill_in,
    hurry,
    start_dataset,
    start_draft,
)
from tests.harness import documents as made
from tests.harness.commands import read_lines
from tests.harness.waiting import wait_until

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer", "minimum": 0, "maximum": 999}}, "required": ["n"]}
DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.querySelector(".drop-zone").dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true }));
}"""


def started_rows(api, page):
    batch = api.batch_result(start_draft(page))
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
    field(page, "Input file").set_input_files({"name": "cut.xlsx", "mimeType": "text/plain", "buffer": b"\xe9\x81" * 9})
    expect(preview.locator(".bad")).to_contain_text("named like xlsx, but is damaged")
    choose(page, "ragged.csv", "topic,level\nbees,1\nants,2,3\n")
    expect(preview.locator(".preview-row").last.locator(".bad")).to_be_visible()
    choose(page, "topics.csv", "topic,level\nbees,1\n")
    fill_in(page, {"Template": "  "})
    expect(preview).to_contain_text("Write a template")
    fill_in(page, {"Template": "About {{ topik }}"})
    expect(preview).to_contain_text("Did you mean topic?")
    button(page, "Start batch").click()
    expect(page.get_by_role("alert")).to_contain_text("not started")

    fill_in(page, {"Template": "About {{ topic }}", "Top p": 3})
    expect(field(page, "Top p")).to_have_attribute("aria-invalid", "true")
    expect(preview).to_contain_text("Invalid “Top p”")
    fill_in(page, {"Top p": "", "Max attempts": 5})
    expect(preview.locator(".bad")).to_have_text("“Max attempts” needs a “Target rows”.")
    page.get_by_text("Tools", exact=True).click()
    fill_in(page, {"Max attempts": "", "Tools, as JSON": '[{"name": "f", "seed": 1}]'})
    expect(preview.locator(".bad")).to_contain_text("[0].function.seed in “Tools, as JSON”")
    expect(field(page, "Tools, as JSON")).to_have_attribute("aria-invalid", "true")
    answer_format(page).select_option("schema")
    fill_in(page, {"Tools, as JSON": "", "JSON schema": "{"})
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

    button(page, "Run again").click()
    expect(field(page, "Max tokens")).to_have_value("3")
    fill_in(page, {"Max tokens": 2})
    assert [row["request"]["max_tokens"] for row in started_rows(api, page)] == [2]


def test_the_form_has_every_field_of_a_dataset(visit):
    controls = visit("new").locator("[data-kind]")
    expect(controls.first).to_be_attached()
    names = controls.evaluate_all("controls => controls.map((control) => control.name)")
    assert DatasetSpec.model_fields.keys() - names == {"n", "embed"}  # `n` must be 1, and a recipe embeds


TOOLS = [{"type": "function", "function": {"name": "pick", "parameters": SCHEMA}}]
AWKWARD = {"template": "On\r\n{{ topic }}", "seed": 2**63 - 1, "stop": "a\\n", "thinking": 2, "logit_bias": {"5": -1.5}}
CALLING = {"prompt_column": "topic", "tools": TOOLS, "parallel_tool_calls": False, "thinking": "off", "temperature": 0}
CALLING["tool_choice"] = {"type": "function", "function": {"name": "pick"}}


@pytest.mark.parametrize("given", [AWKWARD, CALLING, {"prompt_column": "topic", "choices": ["a, b", " c"]}])
def test_running_again_changes_only_what_was_changed(api, visit, given):
    def request(batch_id):
        return api.get(f"/v1/batches/{batch_id}/settings")["request"]

    first = request(batch_id := start_dataset(api, "topic\nbees\n", **given, max_tokens=80, min_chars=1))
    page = visit(f"batches/{batch_id}")
    button(page, "Run again").click()
    expect(card(page, "Preview")).to_contain_text("bees")
    fill_in(page, {"Max tokens": 90, "Min characters": ""})
    del first["dataset"]["min_chars"]
    first["dataset"]["max_tokens"] = 90
    assert request(start_draft(page)) == first | {"metadata": {"name": "rows.csv (2)"}}


def test_a_trial_has_a_forecast_a_name_reasoning_and_the_choices_that_are_shown(api, visit):
    page = visit("new")
    choose(page, "rows.txt", "a prompt\n" * 24)
    answer_format(page).select_option("choices")
    choice(page, "Reasoning").select_option("budget")
    fill_in(page, {"Choices": "positive", "Most tokens of reasoning": 3, "Name": "Moods"})
    expect(card(page, "3. Answers")).to_contain_text("Only one?")
    for typed in ("positive, negative ,", " positive\n\nnegative \n", "positive,\nnegative,\n"):
        fill_in(page, {"Choices": typed})
        assert card(page, "3. Answers").locator(".tag").all_text_contents() == ["positive", "negative"]
    expect(card(page, "3. Answers")).not_to_contain_text("Only one?")
    button(page, "Try a few rows").click()
    expect(page.get_by_text("Forecast for the whole: about 24 rows from 24 answers")).to_be_visible()
    page.get_by_role("link", name="Open as a batch").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Trial of Moods")
    asked = [row["request"] for row in api.get(f"/v1/batches/{page.url.rpartition('/')[2]}/rows")["data"]]
    assert [(each["choices"], each["thinking"]) for each in asked] == [(["positive", "negative"], 3)] * 8

    button(page, "Run again").click()
    expect(field(page, "Name")).to_have_value("Moods")
    expect(field(page, "Seed")).to_have_value("")
    fill_in(page, {"First rows only": 2})
    start_draft(page)
    expect(card(page, "Settings")).to_contain_text("rows.txt, 2 rows from its start")


def test_bad_lines_stop_a_start_or_are_listed_with_the_notices(api, visit):
    page = visit("new")
    preview, told = card(page, "Preview"), re.compile("Rows set their own system.*“Ignore row settings”")
    text = "prompt,system\n" + "cats,\n" * 4 + "dogs,Be brief\n,empty\nbirds,bees,and,more\n"
    choose(page, "bad-lines.csv", text)
    fill_in(page, {"Max tokens": 1})
    expect(preview).to_contain_text("2 bad lines")
    expect(preview).to_contain_text(told)
    button(page, "Start batch").click()
    expect(page.get_by_role("alert")).to_contain_text("not started")

    button(preview, "Skip bad lines").click()
    assert len(started_rows(api, page)) == 5
    page.reload()
    expect(page.locator("#view")).to_contain_text(told)
    page.get_by_text("2 bad lines skipped").click()
    expect(page.locator(".skipped li")).to_contain_text(["line 7", "line 8"])

    button(page, "Run again").click()
    expect(field(page, "Skip bad lines")).to_be_checked()
    choose(page, "bad-lines.csv", text)
    expect(field(page, "Skip bad lines")).not_to_be_checked()
    expect(field(page, "Name")).to_have_value("bad-lines.csv (2)")

    choose(page, "weather.csv", "prompt,temperature\nOslo,4\n")
    expect(field(page, "Name")).to_have_value("")
    expect(preview.locator(".bad")).to_contain_text(re.compile("the column temperature .* set “Force row settings”"))


def test_a_file_that_is_refused_past_the_preview_leads_back_to_the_draft(api, visit):
    page = visit("new")
    choose(page, "late.csv", "topic,top_p\n" + "cats,\n" * CHECKED_ROWS + "dogs,high\n")
    fill_in(page, {"Template": "On {{ topic }}", "Max tokens": 1, "Name": "Late"})
    expect(card(page, "Preview")).to_contain_text("On cats")
    start_draft(page)
    page.reload()
    expect(page.locator(".line-error")).to_contain_text(
        re.compile(f"Line {CHECKED_ROWS + 2}.*set “Ignore row settings”")
    )
    button(page, "Back to the draft").click()
    expect(field(page, "Template")).to_have_value("On {{ topic }}")
    page.go_back()
    button(page, "Go on without these lines").click()
    batch = api.batch_result(start_draft(page))
    assert (batch["metadata"], batch["request_counts"]["completed"]) == ({"name": "Late"}, CHECKED_ROWS)


def test_documents_are_converted_in_a_folder_or_alone_and_bad_ones_are_named(api, visit, tmp_path, monkeypatch):
    files = {
        "a.pdf": made.pdf(made.text("Printed.", 300)),
        "b.pdf": made.pdf(made.PICTURE),
        "c.docx": made.docx("Title", "Typed."),
        "d.txt.gz": gzip.compress(b"Packed."),
        "e.txt": "Größe".encode("cp1252"),
    }
    (folder := tmp_path / "mixed").mkdir()
    for name, content in files.items():
        (folder / name).write_bytes(content)
    monkeypatch.setenv("PROMPTMILL_CACHE_DIR", str(tmp_path))
    pack_documents(folder, tmp_path / "rows.jsonl", None, True, Reporter())
    page = visit("new")
    page.locator("input[webkitdirectory]").set_input_files(folder)
    expect(page.get_by_text("b.pdf: it is scanned")).to_be_visible(timeout=60_000)
    button(page, "Go on without these files").click()
    button(page, "text").click()
    expect(card(page, "Preview").locator(".text").first).to_have_text("Printed.")
    assert api.file_lines(api.get("/v1/files")["data"][0]["id"]) == read_lines(tmp_path / "rows.jsonl")

    choose(page, "page.html", "<nav>Home</nav><h1>Alone</h1>")
    expect(card(page, "Preview").locator(".text")).to_have_text(["# Alone"], timeout=60_000)
    expect(page.get_by_text("b.pdf: it is scanned")).to_be_hidden()


def test_a_folder_gives_the_rows_that_the_command_line_reads(api, visit, tmp_path):
    documents = {
        "b.md": "two\r\nlines",
        "deep/A.TXT": "\ufeffone",
        "blank.md": " \n",
        ".git/c.md": "x",
        "o.card.md": "x",
    }
    for name, text in documents.items():
        (path := tmp_path / "notes" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
    pack_documents(tmp_path / "notes", tmp_path / "rows.jsonl", None, False, Reporter())
    page = visit("new")
    page.locator("input[webkitdirectory]").set_input_files(tmp_path / "notes")
    button(page, "text").click()
    expect(card(page, "Preview").locator(".text")).to_have_text(["two\nlines", "one"])
    assert api.file_lines(api.get("/v1/files")["data"][0]["id"]) == read_lines(tmp_path / "rows.jsonl")

    expect(page.get_by_text("2 documents;")).to_be_visible()
    choose(page, "other.csv", "text\nthree\n")
    expect(page.get_by_text("2 documents;")).to_be_hidden()


def test_a_row_of_the_same_meaning_shows_which_one_it_repeats(encoder_service, page):
    page.goto(f"{encoder_service.url}/#/new")
    choose(page, "rows.csv", "prompt\nSay a letter.\n")
    page.get_by_text("Checks", exact=True).click()
    answer_format(page).select_option("regex")
    page.locator("[name=regex]").fill("the cat sat on the dog [a-z]")
    fill_in(page, {"Answers per row": 4, "Same meaning from": 0.5, "Temperature": 2, "Seed": 1})
    encoder_service.batch_result(start_draft(page))
    hurry(page)
    button(page, "distinct: 3 rejected").click()
    expect(card(page, "Rows")).to_contain_text(re.compile(r"Repeats line 2 \(cosine [\d.]+\): the cat sat on the dog"))
    expect(card(page, "Rows").locator(".badge.failed")).to_have_count(0)
    button(page, "Run again").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("New batch")
