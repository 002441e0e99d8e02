import json
import time
from collections import Counter

from playwright.sync_api import expect

from tests.api.console.helpers import (
    MARKUP,
    button,
    card,
    choice,
    choose,
    field,
    figure,
    fill_in,
    start_dataset,
    start_draft,
)
from tests.harness.waiting import wait_until

LABELS = ["1", "2", MARKUP]


def test_a_file_is_labelled_and_the_page_agrees_with_the_export(api, visit):
    tickets = [{"prompt": f"Ticket {row} " + "abc"[row % 3] * row, "team": LABELS[row % 2]} for row in range(18)]
    page = visit("new")
    choose(page, "tickets.jsonl", "".join(json.dumps(ticket) + "\n" for ticket in tickets))
    fill_in(page, {"Target rows": 3, "Temperature": 2})  # which no longer count once they are hidden
    choice(page, "Task").select_option("labels")
    expect(card(page, "Preview")).to_contain_text("Fill in “Labels”")
    fill_in(page, {"Labels": ", ".join(LABELS)})
    choice(page, "Known answers").select_option("team")
    path = f"/v1/batches/{start_draft(page)}"
    api.get(path, wait=60)
    page.reload()

    def exported_as_shown():
        lines = map(json.loads, api.http.get(f"{path}/export").content.splitlines())
        lines = sorted(lines, key=lambda line: line["confidence"])
        expect(page.locator(".rows td:nth-child(3) .clamped")).to_have_text([line["output"] for line in lines])
        expect(page.locator(".rows td:nth-child(2)")).to_have_text([line["prompt"] for line in lines])
        for label, rows in Counter(line["output"] for line in lines).items():
            expect(page.get_by_role("button", name=f": given {label}")).to_have_text(str(rows))
        pairs = Counter((line["team"], line["guess"]) for line in lines)
        cells = [str(pairs[known, given]) for known in LABELS for given in LABELS]
        expect(page.locator(".confusion tbody td:not(.muted)")).to_have_text(cells)
        return pairs

    plain = exported_as_shown()
    expect(figure(page, "Accuracy")).to_have_text(f"{sum(plain[label, label] for label in LABELS) / 18:.0%}")
    field(page, "Calibrate").check()
    expect(figure(page, "Uncalibrated")).to_be_visible()
    expect(card(page, "Settings")).to_contain_text("CalibrateYes")
    calibrated = exported_as_shown()
    assert calibrated != plain

    [((known, given), rows)] = calibrated.most_common(1)
    button(page, f"{rows} rows: {known} given {given}").click()
    expect(page.locator(".rows td:nth-child(3)")).to_have_text([f"{known}Known. Guess: {given}"] * rows)
    page.locator(".rows button").first.click()
    expect(page.get_by_role("dialog").locator(".answers .text")).to_have_text(known)
    expect(page.get_by_role("dialog").locator(".shares dt").first).to_have_text(given)
    page.get_by_role("link", name="Open on its own page").click()
    expect(page.locator("#view .shares dt").first).to_have_text(given)
    expect(page.locator("#view")).to_contain_text(f"Known: {known}")


def test_a_calibration_control_sends_only_its_own_change_and_shows_what_is_stored(api, visit):
    def stored():
        dataset = api.get(f"{path}/settings")["request"]["dataset"]
        return dataset.get("gold"), dataset.get("calibrate")

    batch_id = start_dataset(api, "prompt,team\na,x\nb,y\n", labels=["x", "y"])
    path, ended_at = f"/v1/batches/{batch_id}", api.batch_result(batch_id)["completed_at"]
    page = visit(f"batches/{batch_id}")
    expect(card(page, "Labels")).to_contain_text("Rows by label")
    with page.route(f"**{path}", lambda route: route.abort()):  # so that it does not see the other tab's change
        api.post(f"{path}/calibration", gold="team")
        field(page, "Calibrate").check()
    expect(figure(page, "Uncalibrated")).to_be_visible()
    expect(choice(page, "Known answers")).to_have_value("team")
    assert stored() == ("team", True)

    api.batch_result(batch_id)
    wait_until(lambda: time.time() > ended_at + 1)  # the times are in whole seconds
    api.post(f"{path}/calibration", gold="team")
    expect(field(page, "Calibrate")).not_to_be_checked()
    assert api.batch_result(batch_id)["completed_at"] == ended_at
