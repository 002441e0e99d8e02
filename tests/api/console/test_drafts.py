"""When a draft is kept, and when a result is old. The rule is the same in every view."""

import pytest
from playwright.sync_api import expect

from tests.api.console.helpers import button, card, choice, choose, field, fill_in, start_draft

ROWS = "topic,team\nbees,x\nants,y\n"
RECIPE = "# Mine\nsteps:\n  - generate: {into: answer, prompt: '{{ topic }}', max_tokens: 1}\n"


def upload(page, name):
    choose(page, name, ROWS)
    expect(page.locator(".drop-zone")).to_contain_text(f"{name}{len(ROWS)} bytes")


def prepare(page, view):
    """Returns the main text's control, and the button that starts something."""
    upload(page, "first.csv")
    if view == "recipe":
        fill_in(page, {"Recipe in YAML": RECIPE})
        return field(page, "Recipe in YAML"), button(page, "Try a few rows")
    choice(page, "Task").select_option("labels")
    choice(page, "Known answers").select_option("team")
    fill_in(page, {"Labels": "x, y"})
    field(page, "Template").first.fill("{{ topic }}")
    field(page, "Template").last.fill("On {{ topic }}")
    return field(page, "Template").last, button(page, "Compare" if view == "compare" else "Try a few rows")


@pytest.mark.parametrize("view", ["new", "recipe", "compare"])
def test_a_draft_outlasts_a_reload_and_its_result_is_old_while_it_differs(visit, view):
    page = visit(view)
    (text, start), old = prepare(page, view), page.get_by_text("is old: the draft has changed")
    start.click()
    status, typed = page.locator(".inline-batch .title .badge").first, text.input_value()
    expect(status).to_have_text("Completed")
    text.fill(typed + "# More")
    expect(old).to_be_visible()

    page.reload()
    expect(text).to_have_value(typed + "# More")
    expect(page.locator(".drop-zone")).to_contain_text("first.csv")
    expect(status).to_have_text("Completed")
    expect(old).to_be_visible()
    text.fill(typed)
    expect(old).to_be_hidden()
    upload(page, "second.csv")
    expect(old).to_be_visible()
    if view != "recipe":
        expect(choice(page, "Known answers")).to_have_value("")


def test_a_new_file_inherits_nothing_of_the_last_and_a_deleted_one_is_not_ready(api, visit):
    page = visit("new")
    prepare(page, "new")
    fill_in(page, {"Name": "First"})
    start_draft(page)
    page.go_back()
    upload(page, "second.csv")
    expect(field(page, "Name")).to_have_value("")
    expect(choice(page, "Known answers")).to_have_value("")
    expect(card(page, "Preview")).to_contain_text("On bees")

    batch = api.batch_result(start_draft(page))
    api.http.delete(f"/v1/files/{batch['input_file_id']}").raise_for_status()
    page.go_back()
    expect(page.get_by_role("alert")).to_contain_text("second.csv is no longer stored")
    expect(page.locator(".drop-zone")).to_contain_text("Drop a file here")


def test_typing_is_replaced_only_after_asking(visit):
    page = visit("new")
    fill_in(page, {"Template": "Mine"})
    prepare(visit("compare"), "compare")[1].click()
    use = button(card(page, "Side B"), "Use for all rows")
    use.click()
    button(page, "Close").click()
    expect(field(visit("new"), "Template")).to_have_value("Mine")
    visit("compare")
    use.click()
    button(page, "Replace it").click()
    expect(page.get_by_role("heading", name="New batch")).to_be_visible()
    expect(field(page, "Template")).to_have_value("On {{ topic }}")

    fill_in(visit("recipe"), {"Name": "Typed"})
    page.get_by_role("button", name="qa Questions").click()
    expect(field(page, "Recipe in YAML")).not_to_be_empty()
    expect(field(page, "Name")).to_have_value("Typed")


def test_running_a_trial_again_keeps_it_and_starts_the_whole_under_its_own_name(visit):
    page = visit("recipe")
    text, start = prepare(page, "recipe")
    start.click()
    page.get_by_role("link", name="Open as a batch").click()
    button(page, "Run again").click()
    expect(text).to_have_value(RECIPE)
    expect(page.locator(".inline-batch .title .badge").first).to_have_text("Completed")
    start_draft(page)
    expect(page.get_by_role("heading", level=1)).to_have_text("first.csv")
