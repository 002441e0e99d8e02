"""One browser and one service with a key, so every flow is also a test that the key travels in a header."""

from contextlib import closing
from urllib.parse import urlsplit

import pytest

from tests.api.console.helpers import API_KEY, CONTEXT_TOKENS
from tests.harness.browser import chromium
from tests.harness.client import BATCH_ENDS
from tests.harness.service import Service
from tests.harness.waiting import DEADLINE_S
from tests.tiny_models import CHAT_TEMPLATE, write_tiny_llama

THINKING_TEMPLATE = CHAT_TEMPLATE + "{% if enable_thinking %}<think>{% endif %}"


# Not for the session: while Playwright is open, no other test can start an asyncio loop.
@pytest.fixture(scope="package")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture(scope="package")
def keyed_service(tmp_path_factory):
    model = tmp_path_factory.mktemp("thinking-llama")
    write_tiny_llama(model, chat_template=THINKING_TEMPLATE, max_position_embeddings=CONTEXT_TOKENS)
    with closing(Service(tmp_path_factory.mktemp("console"), model=model, api_key=API_KEY, max_batch=8)) as started:
        yield started


@pytest.fixture
def api(keyed_service):
    yield keyed_service
    for batch in keyed_service.get("/v1/batches")["data"]:
        if batch["status"] not in BATCH_ENDS:
            keyed_service.http.delete(f"/v1/batches/{batch['id']}").raise_for_status()


@pytest.fixture(scope="package")
def tab(browser):
    """Shared, because a new one costs as much as a short test."""
    with browser.new_page(permissions=["clipboard-read", "clipboard-write"], reduced_motion="reduce") as opened:
        opened.set_default_timeout(1000 * DEADLINE_S)
        yield opened


@pytest.fixture
def page(tab, keyed_service):
    """Fails the test on a script error, a breach of the policy, a key in a URL or a request to a second host."""
    faults, urls = [], []
    listeners = {
        "pageerror": lambda error: faults.append(error.stack),
        "console": lambda line: faults.append(line.text) if _is_fault(line) else None,
        "request": lambda request: urls.append(request.url),
    }
    tab.set_viewport_size({"width": 1280, "height": 720})
    for event, listener in listeners.items():
        tab.on(event, listener)
    yield tab
    markup = tab.locator("img[src=x], marquee").count()
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.goto(f"{keyed_service.url}/console/icon.svg")  # stops the polling
    tab.evaluate("sessionStorage.clear()")
    assert not markup, "A user's text became markup"
    assert not faults
    assert len({urlsplit(url).netloc for url in urls}) == 1
    assert not [url for url in urls if API_KEY in url]


@pytest.fixture
def visit(page, api):
    """Opens a view with the key already given."""

    def go(view=""):
        page.goto(f"{api.url}/#/{view}")
        return page

    with page.add_init_script(f"sessionStorage.setItem('promptmill.key', '{API_KEY}')"):
        yield go


def _is_fault(line):
    return line.type == "error" and not line.text.startswith("Failed to load resource")
