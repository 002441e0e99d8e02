"""Writing, trying and following a recipe, and comparing."""

import json
import re

from playwright.sync_api import expect

from promptmill.pipeline.document import ready_recipes
from promptmill.pipeline.spec import OneStep
from tests.api.console.helpers import CONTEXT_TOKENS, MARKUP, button, card, choice, field, figure, fill_in, start_draft
from tests.harness.client import checked
from tests.harness.seeds import own_seed

RECIPE = """\
# A comment
seed: {seed}
steps:
  - generate: {{into: answer, prompt: "{{{{ topic }}}}", regex: "[a-z]{{4}}", max_tokens: 8}}
  - keep: n > 3
output:
  messages: [{{user: "{{{{ topic }}}}"}}, {{assistant: "{{{{ answer }}}}"}}]
"""


def upload(page, rows):
    content = "".join(json.dumps(row) + "\n" for row in rows).encode()
    field(page, "Input file").set_input_files({"name": "rows.jsonl", "mimeType": "text/plain", "buffer": content})
    expect(page.get_by_text("drop or choose another")).to_be_visible()


def topics(count):
    return [{"topic": f"{MARKUP} {n}", "n": n, "known": "xy"[n % 2]} for n in range(1, count + 1)]


def test_a_recipe_is_mended_tried_followed_and_run_again(visit, api):
    page, text = visit("recipe"), RECIPE.format(seed=own_seed())
    editor, status, rows = field(page, "Recipe in YAML"), page.locator("#recipe-status"), card(page, "Rows")
    editor.fill(text.replace("keep: n", "keep: nn"))
    expect(status).to_contain_text("needs an input")
    upload(page, topics(16))
    expect(status).to_contain_text("Line 5, step 2 (keep)")
    expect(page.locator(".gutter mark")).to_have_text("5")
    button(page, "Go to line 5").click()
    page.keyboard.type("  - keep: n > 3")
    expect(status).to_have_text("2 steps, ready to run.")

    button(page, "Try a few rows").click()
    written = page.get_by_role("button", name=re.compile(r"^output: [5-8] written$"))  # of 8 that the seed draws
    expect(written).to_be_visible()
    expect(card(page, "Steps")).to_contain_text("8 not tried")
    whole = 2 * int(re.search(r"\d", written.get_attribute("aria-label") or written.inner_text())[0])
    expect(page.get_by_text(f"Forecast for the whole: about {whole} rows from 16 answers, in up to")).to_be_visible()
    button(page, "Start batch").click()
    expect(figure(page, "Rows written")).to_have_text("13")
    expect(card(page, "Steps")).to_contain_text("8 answers generated · 8 from the cache")
    assert "Trial of rows.jsonl" not in [(one["metadata"] or {}).get("name") for one in api.get("/v1/batches")["data"]]

    expect(rows.locator("dt").first).to_have_text("messages: user")
    button(page, "keep: 3 rejected").click()
    expect(rows.locator(".badge")).to_have_text(["Not kept"] * 3)
    button(page, "generate answer: 16 kept").click()
    expect(rows.locator(".badge")).to_have_text(["Later rejected by keep"] * 3 + ["Written"] * 7)
    expect(rows.locator("li").last.locator("dt")).to_have_text(["topic", "n", "known", "answer"])
    button(rows, "Next").click()
    expect(rows.locator("li")).to_have_count(6)
    expect(rows.locator("li").last).to_contain_text(f"{MARKUP} 16")

    button(page, "Run again").click()
    expect(editor).to_have_value(text)
    editor.fill(text.replace("n > 3", "n > 14"))
    button(page, "Start batch").click()
    expect(figure(page, "Rows written")).to_have_text("2")
    expect(card(page, "Steps")).to_contain_text("16 in · 16 from the cache")
    button(page, "Download").click()
    expect(choice(page, "Contents")).to_contain_text("Conversations")
    with page.expect_download() as saved:
        button(page, "JSONL").click()
    assert len(saved.value.path().read_text().splitlines()) == 2


def test_a_decide_step_shows_its_accuracy_and_a_trial_without_a_forecast_says_so(visit, api):
    page = visit("recipe")
    steps = 'steps:\n  - decide: {into: label, prompt: "{{ n }}", labels: [x, y], gold: known}\n  - keep: n > 99\n'
    field(page, "Recipe in YAML").fill(steps)
    upload(page, topics(12))
    expect(page.locator("#recipe-status")).to_contain_text("ready to run")
    button(page, "Try a few rows").click()
    expect(page.get_by_text("There is no forecast")).to_be_visible()
    gold = api.get(f"/v1/batches/{api.batch_result(start_draft(page))['id']}/labels")["gold"]
    expect(figure(page, "Accuracy")).to_have_text(f"{gold['plain']['accuracy']:.0%}")
    expect(card(page, "Labels")).to_contain_text("on 12 known rows")


def add_step(page, name):
    button(page, "Add a step").click()
    button(page.get_by_role("dialog"), name).click()


def test_every_step_can_be_added_and_a_file_that_one_reads_is_asked_for(encoder_service, page):
    def choose_other(text):
        file = {"name": "held-out.csv", "mimeType": "text/csv", "buffer": text.encode()}
        field(page, "File for test.csv").set_input_files(file)

    page.goto(f"{encoder_service.url}/#/recipe")
    editor, status = field(page, "Recipe in YAML"), page.locator("#recipe-status")
    upload(page, [{"My text": f"the cat sat on the dog {n}", "score": n} for n in range(3)])
    expect(page.get_by_role("group", name="Columns")).to_contain_text("My text")
    button(page, "Add a step").click()
    names = page.locator("[data-step]").all_inner_texts()
    page.keyboard.press("Escape")
    assert {name.partition(":")[0] for name in names} == OneStep.model_fields.keys() - {"call"}
    last = ["pick", "set", "explode", "group", "reduce"]  # each reads what the one before has made
    for name in sorted(names, key=lambda name: [name.partition(":")[0] == kind for kind in last[::-1]]):
        add_step(page, name)
    expect(status).to_contain_text("The recipe reads test.csv. Choose it")
    choose_other("My text\nTHE CAT sat on the dog 1\n")
    expect(status).to_have_text(f"{len(names)} steps, ready to run.")

    editor.fill("steps:\n- keep: score < 9\n\nseed: 1\n")
    add_step(page, "distinct: none of another file")
    button(page, "Try a few rows").click()
    button(page, "distinct: 1 rejected").click()
    expect(card(page, "Rows")).to_contain_text("Repeats line 2 of held-out.csv")
    page.reload()
    choose_other("Other\nx\n")
    expect(page.get_by_text("This trial is old")).to_be_visible()
    button(page, "Try a few rows").click()
    expect(page.locator(".inline-batch .notice.bad")).to_contain_text(re.compile("held-out.csv.*My text"))


def test_each_split_can_be_downloaded(visit):
    page = visit("recipe")
    field(page, "Recipe in YAML").fill("steps:\n  - keep: n > 0\noutput: {split_by: topic}\n")
    upload(page, [{"topic": topic, "n": 1} for topic in ("a", "a", MARKUP, "")])
    expect(page.locator("#recipe-status")).to_contain_text("ready to run")
    button(page, "Start batch").click()
    expect(figure(page, "Rows written")).to_have_text("4")
    button(page, "Download").click()
    for label, topic in ((f"{MARKUP} (1 row)", MARKUP), ("Empty (1 row)", "")):
        page.get_by_role("combobox", name="Split").select_option(label=label)
        with page.expect_download() as saved:
            button(page, "JSONL").click()
        assert json.loads(saved.value.path().read_text()) == {"topic": topic, "n": 1}
    with page.expect_download() as described:
        button(page, "Dataset card, for Hugging Face").click()
    assert f"path: {saved.value.suggested_filename}" in described.value.path().read_text()


def test_every_ready_recipe_fits_the_service_and_replaces_no_typing_unasked(visit, api, tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("b.md", "deep/a.txt", "picture.png"):
        (tmp_path / name).write_text("Some words.")
    page = visit("recipe")
    editor, status = field(page, "Recipe in YAML"), page.locator("#recipe-status")
    editor.fill("steps: mine")
    page.get_by_role("button", name="qa Questions").click()
    button(page, "Close").click()
    expect(editor).to_have_value("steps: mine")
    editor.fill("")

    upload(page, [{"text": "t", "prompt": "p", "path": "p", "reader": "r"}])
    for ready in sorted(ready_recipes(), key=lambda ready: ready["name"] == "instructions"):
        page.get_by_role("button", name=ready["description"].replace("`", "")[:18]).click()
        expect(field(page, "Name")).to_have_value(ready["name"])
        if ready["name"] == "instructions":  # which samples a `reader` of its own
            expect(status).to_contain_text("would overwrite the column")
            button(page, "Use no input").click()
        steps = ready["text"].count("\n  - ")
        expect(status).to_have_text(f"{steps} step{'s' * (steps > 1)}, ready to run.")
        assert "HuggingFaceTB" not in editor.input_value()
    expect(page.get_by_text("which this service lacks")).to_be_visible()

    page.get_by_role("button", name="qa Questions").click()
    page.locator("input[webkitdirectory]").set_input_files(tmp_path)
    expect(page.get_by_role("group", name="Columns").locator(".tag")).to_have_text(["path", "text"])
    expect(page.get_by_text("2 documents; 1 other file left out.")).to_be_visible()
    stored = api.get("/v1/files")["data"][0]
    assert [row["path"] for row in api.file_lines(stored["id"])] == ["b.md", "deep/a.txt"]


def test_another_clients_recipe_opens_in_the_editor_on_a_phone(visit, api):
    recipe = {"steps": [{"sample": {"rows": 3, "columns": {"word": ["no" * 200]}}}, {"keep": "false"}]}
    page = visit(f"batches/{api.batch_result(api.post('/v1/batches', recipe=recipe)['id'])['id']}")
    page.set_viewport_size({"width": 360, "height": 700})
    expect(page.locator(".page-head .badge")).to_have_text("None accepted")
    button(page, "keep: 3 rejected").click()
    expect(card(page, "Rows").locator("li")).to_have_count(3)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    button(page, "Download").click()
    expect(choice(page, "Contents").locator("option")).to_have_count(2)
    page.keyboard.press("Escape")
    button(page, "Run again").click()
    expect(page.locator("#recipe-status")).to_have_text("2 steps, ready to run.")
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_a_row_is_not_called_rejected_when_only_one_made_of_it_was(visit, api):
    steps = [{"set": {"items": "{{ [1, 2] }}"}}, {"explode": {"column": "items", "into": "item"}}, {"keep": "item > 1"}]
    page = visit(f"batches/{api.batch_result(api.submit_recipe({'steps': steps}, topics(1)))['id']}")
    page.get_by_role("button", name="1 kept").first.click()
    expect(card(page, "Rows").locator(".badge")).to_have_text("Its first row was rejected by keep")


def test_a_comparison_says_how_its_file_was_read(visit):
    page = visit("compare")
    field(page, "Input file").set_input_files(
        {"name": "topics.csv", "mimeType": "text/csv", "buffer": "topic\ncafé\nnaïve\n".encode("cp1252")}
    )
    button(page, "topic").click()
    field(card(page, "Settings of B"), "Template").fill("Which? {{ topic }}")
    button(page, "Compare").click()
    expect(page.locator(".inline-batch")).to_contain_text("The file is not UTF-8")


def test_a_side_that_fails_on_every_row_looks_like_a_failure(visit):
    page = visit("compare")
    upload(page, [{"topic": "bees", "long": "語" * (CONTEXT_TOKENS // 3), "known": "x"}])
    field(card(page, "Settings of A"), "Template").fill("{{ topic }}")
    field(card(page, "Settings of B"), "Template").fill("{{ long }}")
    fill_in(page, {"Max tokens": 1})
    choice(page, "Known answers").select_option("known")
    button(page, "Compare").click()
    result = page.locator(".inline-batch")
    expect(result.locator(".title .badge.bad")).to_have_text("Side B failed")
    expect(result.locator(".notice.bad")).to_contain_text("Side B failed on every row")
    expect(result).not_to_contain_text("level")


def test_two_prompts_are_compared_and_one_goes_on_to_a_batch(visit, api):
    page = visit("compare")
    a, b = (card(page, f"Settings of {side}") for side in "AB")
    upload(page, topics(12))
    button(page, "topic").click()
    page.get_by_role("combobox", name="Task").select_option("labels")
    page.get_by_role("combobox", name="Known answers").select_option("known")
    fill_in(page, {"Labels": "x, y"})
    page.get_by_role("spinbutton", name="Rows", exact=True).fill("6")
    button(page, "Compare").click()
    expect(page.get_by_role("alert").filter(has_text="Both sides are the same")).to_be_visible()
    field(b, "Template").fill("{{ topic")
    button(page, "Compare").click()
    expect(field(b, "Template")).to_have_attribute("aria-invalid", "true")
    field(b, "Template").fill("Which? {{ topic }}")
    button(page, "Compare").click()

    expect(page.get_by_text("of 6 rows, drawn from 12")).to_be_visible()
    batch_id = api.get("/v1/batches")["data"][0]["id"]
    report = checked(api.http.get(f"/v1/batches/{batch_id}/comparison")).json()
    expect(page.get_by_text(report["verdict"])).to_be_visible()
    for side, score in zip("AB", report["scores"], strict=True):
        expect(card(page, f"Side {side}")).to_contain_text(f"{score['right']} of 6 right")
    answers = card(page, "Answers")
    expect(answers.locator(".passage .text")).to_have_text(
        [a["text"] for row in report["rows"] for a in row["answers"]]
    )
    button(answers, f"Different {6 - report['same_rows']}").click()
    expect(answers.locator("li")).to_have_count(6 - report["same_rows"])

    page.get_by_role("link", name="Open as a batch").click()
    page.reload()
    button(page, "Run again").click()
    expect(field(a, "Template")).to_have_value("{{ topic }}")
    expect(page.get_by_role("combobox", name="Known answers")).to_have_value("known")
    button(page, "Compare").click()
    expect(page.get_by_text(report["verdict"])).to_be_visible()
    button(card(page, "Side B"), "Use for all rows").click()
    expect(page.get_by_role("heading", name="New batch")).to_be_visible()
    expect(field(page, "Template")).to_have_value("Which? {{ topic }}")
