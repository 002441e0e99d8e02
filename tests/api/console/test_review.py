import re

import pytest
from playwright.sync_api import expect

from tests.api.console.helpers import MARKUP, button, card, choice, choose, field, figure, fill_in, start_draft
from tests.api.reviewing import WORDS, as_csv, downloaded, start_review, table

TABLE = table(90, seed=1)
KEYS = {label: str(number) for number, label in enumerate(WORDS, 1)}


@pytest.fixture
def api(encoder_service):
    return encoder_service


def row_text(page):
    return page.locator(".review-row .text")


def answer(page, *keys):
    """Rightly, unless given keys. Returns the row's text."""
    text = row_text(page).inner_text()
    for key in keys or [KEYS[TABLE[text]]]:
        page.keyboard.press(key)
    expect(row_text(page).filter(has_text=text)).to_have_count(0)
    return text


def stored(api, path):
    return {row["text"]: row["known"] for row in downloaded(api, path)}


def opened(api, visit, **dataset):
    path = start_review(api, as_csv(TABLE), **dataset)
    return path, visit(path.removeprefix("/v1/"))


def test_from_a_file_to_a_label_for_every_row(api, visit):
    page = visit("reviews")
    choose(page, "tickets.csv", as_csv(TABLE))
    choice(page, "Texts").select_option("text")
    button(page, "Start review").click()
    expect(page.get_by_role("alert").filter(has_text="either “Labels” or “Or a scale”")).to_be_visible()
    fill_in(page, {"Labels": ", ".join(WORDS)})
    button(page, "Start review").click()
    page.wait_for_url(re.compile("#/reviews/"))
    path = f"/v1/reviews/{page.url.rpartition('/')[2]}"

    given = [answer(page) for _ in range(27)]
    skipped, mistaken = answer(page, "ArrowRight"), answer(page, "1")
    page.keyboard.press("ArrowLeft")
    expect(row_text(page)).to_have_text(mistaken)
    expect(figure(page, "Answers")).to_have_text("27")
    expect(page.get_by_role("img", name=re.compile("^Accuracy: .* from 27 answers"))).to_be_visible()
    assert stored(api, path) == {text: TABLE[text] for text in given}
    accuracy = api.get(path)["figures"]["accuracy"]
    expect(card(page, "Learner")).to_contain_text(f"{accuracy['accuracy']:.0%}± {accuracy['margin']:.0%} on 5 rows")

    page.reload()
    expect(row_text(page)).to_have_text(mistaken)
    expect(page.locator(".likeliest")).to_have_count(1)
    answer(page)
    expect(card(page, "Row")).to_contain_text("Drawn at random")
    expect(page.locator(".likeliest")).to_have_count(0)
    expect(figure(page, "Answers")).to_have_text("28")  # or the list could move under the click
    button(page.get_by_role("listitem").filter(has_text="Skipped"), "Take back").click()
    expect(row_text(page)).to_have_text(skipped)

    start_draft(page, "Label all rows")
    expect(card(page, "Labels")).to_contain_text("Rows: 28 known, 62 by the learner.")
    with page.expect_download() as saved:
        button(page, "Learner file").click()
    assert saved.value.suggested_filename == "tickets.learner.safetensors"


@pytest.mark.parametrize("by_key", [False, True])
def test_a_press_takes_back_the_answer_that_was_under_it_though_the_list_moves(api, visit, by_key):
    path, page = opened(api, visit)
    mistaken = answer(page)
    expect(figure(page, "Answers")).to_have_text("1")
    button(page, "Take back").hover()
    button(page, "Take back").focus()
    device, keys = (page.keyboard, ["Space"]) if by_key else (page.mouse, [])
    device.down(*keys)
    other = api.get(path)["next_rows"][1]
    api.post(f"{path}/answers", row_key=other["row_key"], label="money")
    expect(figure(page, "Answers")).to_have_text("2")
    device.up(*keys)
    expect(figure(page, "Answers")).to_have_text("1")
    assert stored(api, path) == {other["text"]: "money"}
    expect(row_text(page)).to_have_text(mistaken)


def test_no_answer_is_lost_to_an_outage_a_reload_another_tab_or_a_hasty_delete(api, visit):
    path, page = opened(api, visit)
    with page.route("**/answers", lambda route: route.abort()):
        given = [answer(page) for _ in range(3)]
        page.reload()
        expect(page.locator("#view")).to_contain_text("Not stored yet: 3 answers")
        assert row_text(page).inner_text() not in given and not stored(api, path)
    expect(figure(page, "Answers")).to_have_text("3")

    row = api.get(path)["next_rows"][0]
    api.post(f"{path}/answers", row_key=row["row_key"], label="money")
    expect(figure(page, "Answers")).to_have_text("4")
    assert answer(page, "1") == row["text"]
    expect(button(page, "Keep “money”")).to_be_visible()
    page.reload()
    assert stored(api, path)[row["text"]] == "money"
    button(page, "Replace it with “pets”").click()
    expect(card(page, "Latest answers").get_by_role("listitem").first).to_contain_text("pets")
    assert stored(api, path) == {text: TABLE[text] for text in given} | {row["text"]: "pets"}

    button(page, "Delete").click()
    with page.expect_download() as saved:
        button(page, "Download them first").click()
    assert saved.value.path().read_text().count("key-") == 4
    api.post(f"{path}/answers", row_key=api.get(path)["next_rows"][0]["row_key"], label="other")
    button(page, "Delete 4 answers").click()
    expect(page.get_by_role("dialog")).to_contain_text("nothing was deleted")
    button(page, "Close").click()
    button(page, "Delete").click()
    button(page, "Delete 5 answers").click()
    page.wait_for_url(re.compile("#/reviews$"))
    assert api.http.get(path).status_code == 404


def test_of_many_labels_one_is_searched_for_or_added(api, visit):
    path, page = opened(api, visit, labels=[*(f"topic_{n}" for n in range(12)), "Café hours", MARKUP])
    first, second = answer(page, *"hours caf", "Enter"), answer(page, *"topic 1", "Enter")
    page.keyboard.type("refund")
    page.keyboard.press("Enter")  # which adds no label, as it may be a slip
    third = row_text(page).inner_text()
    button(page, "Add the label “refund”").click()
    expect(figure(page, "Answers")).to_have_text("3")
    fourth = row_text(page).inner_text()
    button(page, MARKUP).dblclick()
    expect(card(page, "Latest answers")).to_contain_text(MARKUP)
    button(page, "Undo").click()
    expect(row_text(page)).to_have_text(fourth)
    assert stored(api, path) == {first: "Café hours", second: "topic_1", third: "refund"}


def test_a_new_batch_learns_from_a_review_file_and_gives_the_next(api, visit):
    page = visit("new")
    choose(page, "tickets.csv", as_csv(TABLE))
    choice(page, "Task").select_option("labels")
    choice(page, "Learn from").select_option("text")
    expect(button(page, "Try a few rows")).to_be_hidden()
    fill_in(page, {"Rows to review": 20})
    start_draft(page)
    with page.expect_download() as saved:
        button(page, "Review file, 20 rows").click()
    header, *lines = saved.value.path().read_text().splitlines()
    filled = [line.replace('""', TABLE[line.split('"')[3]]) for line in lines]

    page.get_by_role("link", name="New batch").click()
    file = {"name": "filled.csv", "mimeType": "text/csv", "buffer": "\n".join([header, *filled]).encode()}
    field(page, "Review files").set_input_files(file)
    expect(page.locator("#view")).to_contain_text("filled.csv")
    page.reload()
    expect(page.locator("#view")).to_contain_text("filled.csv")
    start_draft(page)
    expect(card(page, "Labels")).to_contain_text("Rows: 20 known, 70 by the learner.")
    expect(card(page, "Labels")).to_contain_text("on 4 known rows")
