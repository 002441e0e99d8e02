"""What holds for the console as a whole: the key, the states of the service, the policy, and ways of using it."""

import re

import pytest
from playwright.sync_api import Error, expect

from tests.api.console.helpers import API_KEY, button, card, field, hurry, start_dataset
from tests.harness.processes import PROMPTMILL, Process, environment, free_port
from tests.harness.service import api_url


def tab_to(page, target):
    for _ in range(40):
        page.keyboard.press("Tab")
        if target.evaluate("element => element === document.activeElement"):
            return
    pytest.fail(f"Tab never reached {target}")


def test_it_asks_for_the_key_and_works_by_keyboard_alone(api, page):
    page.goto(api.url)
    expect(field(page, "API key")).to_be_focused()
    page.keyboard.press("Escape")
    expect(field(page, "API key")).to_be_focused()
    page.keyboard.type("wröng 鍵\n")
    expect(page.get_by_role("dialog")).to_contain_text("That key was refused")
    page.keyboard.type(f"{API_KEY}\n")
    expect(card(page, "Workers")).to_contain_text(api.model)

    page.reload()
    tab_to(page, page.get_by_role("link", name="Playground", exact=True))
    page.keyboard.press("Enter")
    tab_to(page, field(page, "Prompt"))
    page.keyboard.type("Hello\n")
    expect(page.locator(".usage")).to_contain_text("Context")

    button(page, "Forget key").press("Enter")
    expect(field(page, "API key")).to_be_focused()


def test_a_service_that_is_empty_without_workers_or_away_says_what_to_do(page, redis_server, tiny_model, tmp_path):
    settings = {"data_dir": tmp_path, "redis_url": redis_server.url, "model": tiny_model, "port": free_port()}
    process = Process([*PROMPTMILL, "api"], tmp_path / "api.log", env=environment(**settings))
    banner = page.locator("#banner")
    try:
        page.goto(api_url(process))
        expect(banner).to_contain_text(re.compile("No worker is running.*promptmill worker"))
        expect(card(page, "Batches").get_by_role("link")).to_have_text("Start one from a file")
        expect(card(page, "Recent jobs").get_by_role("link")).to_have_text("Try a prompt in the playground")
        expect(button(page, "Forget key")).to_be_hidden()
        process.kill()
        hurry(page)
        expect(banner).to_contain_text("The service does not answer")
        process.start()
        api_url(process)
        expect(banner).to_contain_text("No worker is running")
    finally:
        process.kill()


def test_every_view_fits_a_phone_in_light_and_dark(api, visit):
    long_word = "w" * 300
    batch_id = start_dataset(api, f"prompt\n{long_word}\n", f"{long_word}.csv", choices=[long_word], target=1)
    job_id = api.generate(prompt=long_word, max_tokens=1)["id"]
    loaded = {"": ".batch-item", "new": ".drop-zone", "playground": ".transcript", "reviews": ".drop-zone"}
    loaded |= {f"batches/{batch_id}": "tbody tr", f"jobs/{job_id}": ".facts"}
    for view, content in loaded.items():
        page = visit(view)
        page.set_viewport_size({"width": 320, "height": 640})
        expect(page.locator(content).first).to_be_visible()
        assert page.evaluate("document.documentElement.scrollWidth") <= 320, view

    for width_px in (320, 720, 860, 1020):
        page.set_viewport_size({"width": width_px, "height": 640})
        expect(button(page, "Forget key")).to_be_in_viewport(ratio=1)
        assert page.locator(".pulse").evaluate("pulse => pulse.scrollWidth <= pulse.clientWidth"), width_px

    def brightness(name):
        colour = page.locator(".card").first.evaluate("(card, name) => getComputedStyle(card)[name]", name)
        return sum(map(int, re.findall(r"\d+", colour))) / 3

    for scheme, sign in (("light", 1), ("dark", -1)):
        page.emulate_media(color_scheme=scheme)
        assert sign * (brightness("backgroundColor") - brightness("color")) > 180


def test_the_policy_makes_the_browser_refuse_markup_from_a_string(api, browser):
    policy = api.http.get("/").headers["Content-Security-Policy"]
    assert {"'none'", "'self'", "'script'"} == {source for rule in policy.split(";") for source in rule.split()[1:]}
    with browser.new_page() as page:
        page.goto(api.url)
        with pytest.raises(Error, match="TrustedHTML"):
            page.evaluate("document.body.innerHTML = '<b>bold</b>'")
