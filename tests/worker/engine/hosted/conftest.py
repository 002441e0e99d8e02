from contextlib import ExitStack, closing

import pytest

from promptmill.worker.engine.hosted import pace, sender
from tests.harness.provider import KEY, MockProvider, usual
from tests.worker.engine.hosted.running import engine_for


@pytest.fixture
def hosted(monkeypatch):
    """Starts a mock and an engine for it, which pauses only briefly before it tries again."""
    monkeypatch.setenv("JUDGE_API_KEY", KEY)
    monkeypatch.setattr(sender, "_FIRST_RETRY_S", 0.002)
    monkeypatch.setattr(pace, "_LONGEST_PAUSE_S", 0.02)
    monkeypatch.setattr(pace, "_FIRST_RATE", 200)
    with ExitStack() as stack:

        def start(answer=usual, **options):
            mock = stack.enter_context(MockProvider(answer))
            return mock, stack.enter_context(closing(engine_for(mock.url, **options)))

        yield start
