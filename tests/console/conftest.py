"""One browser and one service with a key, so every flow is also a test that the key travels in a header."""

from contextlib import closing

import pytest

from tests.console.helpers import API_KEY, CONTEXT_TOKENS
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
def context(browser):
    options = {"permissions": ["clipboard-read", "clipboard-write"], "reduced_motion": "reduce"}
    with closing(browser.new_context(**options)) as opened:
        opened.set_default_timeout(1000 * DEADLINE_S)
        yield opened


@pytest.fixture
def new_tab(context):
    """Fails the test on a script error, a breach of the policy, a key in a URL or a request to a second host."""
    faults, urls = [], []
    with closing(context.new_page()) as tab:
        tab.on("pageerror", lambda error: faults.append(error.stack))
        tab.on("console", lambda line: faults.append(line.text) if _is_fault(line) else None)
        tab.on("request", lambda request: urls.append(request.url))
        yield tab
        assert not tab.locator("img[src=x], marquee").count(), "A user's text became markup"
    assert not faults
    assert not [url for url in urls if API_KEY in url or not url.startswith(urls[0].partition("#")[0])]


@pytest.fixture
def visit(new_tab, api):
    """Opens a view in a tab that has the key already."""

    def go(view=""):
        new_tab.goto(f"{api.url}/#/{view}")
        return new_tab

    new_tab.add_init_script(f"sessionStorage.setItem('promptmill.key', '{API_KEY}')")
    return go


def _is_fault(line):
    return line.type == "error" and not line.text.startswith("Failed to load resource")
