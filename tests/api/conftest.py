from contextlib import ExitStack, closing, contextmanager

import pytest

from tests.api.helpers import ApiAlone, HoldingService, openai_client
from tests.harness.servers import RedisServer


@contextmanager
def _with_redis(folder, kind, **settings):
    redis = RedisServer(folder)
    try:
        with closing(kind(folder, redis_url=redis.url, **settings)) as started:
            yield started
            assert "Traceback" not in started.process.log
    finally:
        redis.kill()


@pytest.fixture(scope="package")
def on_sqlite(tmp_path_factory, tiny_model):
    """Has no key."""
    with _with_redis(tmp_path_factory.mktemp("api"), HoldingService, model=tiny_model) as started:
        yield started


@pytest.fixture(scope="package")
def on_postgres(tmp_path_factory, tiny_model, postgres_server):
    settings = {"model": tiny_model, "database_url": postgres_server.new_database(), "log_level": "debug"}
    folder = tmp_path_factory.mktemp("api")
    with _with_redis(folder, HoldingService, api_key="first-key, second-key", **settings) as started:
        yield started


@pytest.fixture(params=["on_sqlite", "on_postgres"])
def on_both(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="package")
def limited(tmp_path_factory):
    """An API with small limits and no worker."""
    limits = {
        "max_body_size": "20KB",
        "max_nesting": 8,
        "max_file_size": "100KB",
        "max_rows": 10,
        "max_n": 2,
        "max_stop_strings": 2,
        "max_stop_length": 5,
        "max_backlog": 3,
        "max_backlog_rows": 10,
        "max_streams": 2,
    }
    with _with_redis(tmp_path_factory.mktemp("api"), ApiAlone, allowed_hosts="mill.test", **limits) as started:
        yield started


@pytest.fixture
def start_api(tmp_path_factory):
    with ExitStack() as stack:
        yield lambda **settings: stack.enter_context(_with_redis(tmp_path_factory.mktemp("api"), ApiAlone, **settings))


@pytest.fixture(scope="package")
def client(on_sqlite):
    with openai_client(on_sqlite) as opened:
        yield opened
