"""What the console's tests share, beside fixtures."""

import re

from tests.harness.client import checked

API_KEY = "the-console-key"
CONTEXT_TOKENS = 65_536
MARKUP = '<img src=x onerror="alert(1)"><marquee>hi</marquee>'
ENDLESS = {"max_tokens": CONTEXT_TOKENS - 1000, "ignore_eos": True}


def start_dataset(api, text, filename="rows.csv", **spec):
    """Returns the batch's id."""
    file = checked(api.http.post("/v1/files", data={"purpose": "batch"}, files={"file": (filename, text)})).json()
    return api.post("/v1/batches", input_file_id=file["id"], dataset=spec)["id"]


def button(parent, name):
    return parent.get_by_role("button", name=name, exact=True)


def card(page, title):
    return page.get_by_role("region", name=title, exact=True)


def field(page, label):
    return page.get_by_label(label, exact=True)


def figure(page, label):
    return page.locator(".figure", has=page.get_by_text(label, exact=True)).locator("strong")


def fill_in(page, values):
    for label, value in values.items():
        field(page, label).fill(str(value))


def choose(page, name, text):
    field(page, "Input file").set_input_files({"name": name, "mimeType": "text/plain", "buffer": text.encode()})


def choice(page, label):
    return page.get_by_role("combobox", name=label)


def start_draft(page, how="Start batch"):
    """Returns the batch's id."""
    button(page, how).click()
    page.wait_for_url(re.compile("#/batches/"))
    return page.url.rpartition("/")[2]


def hurry(page):
    """Makes the console refresh now, as it does when its tab comes to the front."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


def answer_format(page):
    return page.get_by_role("combobox", name="Answer format")
