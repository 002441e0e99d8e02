"""Fixtures for real servers and services. Those with session scope are shared: leave them as you found them."""

import signal
from contextlib import ExitStack, closing

import pytest

from promptmill.core.process.imports import without_collecting
from promptmill.core.settings import Settings
from promptmill.ledger.database import Database
from promptmill.migrations.upgrade import upgrade

pytest.register_assert_rewrite("tests.harness")
pytest_plugins = ["tests.harness.commands"]

from tests.harness.processes import Brake  # noqa: E402
from tests.harness.servers import PostgresServer, RedisServer  # noqa: E402
from tests.harness.service import SMOL_MODEL, Service  # noqa: E402


def pytest_addoption(parser):
    parser.addoption(
        "--quick", action="store_true", help="Leave out tests that need Postgres or a real model's service."
    )


def pytest_collection_modifyitems(config, items):
    def is_slow(item):
        parameters = getattr(item, "callspec", None) and item.callspec.params.values()
        needs_postgres = any(isinstance(value, str) and value == "postgres" for value in parameters or ())
        return needs_postgres or {"postgres_server", "smol_service"} & set(item.fixturenames)

    if config.getoption("quick"):
        config.hook.pytest_deselected(items=list(filter(is_slow, items)))
        items[:] = [item for item in items if not is_slow(item)]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with without_collecting():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def _own_settings(tmp_path_factory):
    """Keeps a developer's variables, data folder and weight cache out of the tests."""
    with pytest.MonkeyPatch.context() as patch:
        for name in Settings.model_fields:
            patch.delenv(f"PROMPTMILL_{name.upper()}", raising=False)
        patch.setenv("PROMPTMILL_DATA_DIR", str(tmp_path_factory.mktemp("data")))
        patch.setenv("PROMPTMILL_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session", autouse=True)
def _children_hear_ctrl_c():
    """A shell starts background jobs with SIGINT ignored, and their children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """The folder of a Llama with random weights."""
    from tests.tiny_models import write_tiny_llama

    folder = tmp_path_factory.mktemp("tiny-llama")
    write_tiny_llama(folder)
    return folder


@pytest.fixture(scope="session")
def other_tiny_model(tmp_path_factory):
    from tests.tiny_models import write_tiny_llama

    return write_tiny_llama(tmp_path_factory.mktemp("other-tiny-llama"), seed=1)


@pytest.fixture(scope="session")
def tiny_encoder(tmp_path_factory):
    """The folder of a BERT with random weights, which makes vectors of up to 32 tokens."""
    from tests.models.encoders.tiny import write_tiny_encoder

    return write_tiny_encoder(tmp_path_factory.mktemp("tiny-encoder"))


@pytest.fixture(scope="session")
def encoder_service(tmp_path_factory, tiny_model, tiny_encoder):
    """Like `service`, and it also serves `embedder` and `reranker`."""
    from tests.models.encoders.tiny import write_tiny_encoder

    encoders = [str(tiny_encoder), str(write_tiny_encoder(tmp_path_factory.mktemp("tiny-reranker"), task="score"))]
    with closing(Service(tmp_path_factory.mktemp("encoders"), model=tiny_model, encoders=encoders)) as started:
        started.embedder, started.reranker = encoders
        yield started
        assert "Traceback" not in started.log


@pytest.fixture(scope="session")
def service(tmp_path_factory, tiny_model):
    """`promptmill serve` with the tiny model, SQLite, one worker and no key."""
    with closing(Service(tmp_path_factory.mktemp("service"), model=tiny_model)) as started:
        yield started


@pytest.fixture(scope="session")
def smol_service(tmp_path_factory):
    """Like `service`, with a real model."""
    with closing(Service(tmp_path_factory.mktemp("smol-service"), model=SMOL_MODEL)) as started:
        yield started


@pytest.fixture
def start_service(tmp_path_factory, tiny_model):
    """Starts a service of the test's own: `start_service(api_key="k", workers=2)`."""
    with ExitStack() as stack:

        def start(**settings):
            started = Service(tmp_path_factory.mktemp("service"), **{"model": tiny_model, **settings})
            return stack.enter_context(closing(started))

        yield start


@pytest.fixture
def brake(tmp_path, monkeypatch):
    """It acts on every worker that the test starts."""
    brake = Brake(tmp_path)
    for name, value in brake.variables.items():
        monkeypatch.setenv(name, value)
    return brake


@pytest.fixture
def redis_server(tmp_path):
    server = RedisServer(tmp_path)
    yield server
    server.kill()


@pytest.fixture(scope="session")
def postgres_server():
    server = PostgresServer()
    yield server
    server.remove()


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request, tmp_path):
    """An empty database of each kind."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path / 'promptmill.db'}"
    return request.getfixturevalue("postgres_server").new_database()


@pytest.fixture
def database(database_url):
    """`database_url`, opened and migrated."""
    with closing(Database(database_url)) as opened:
        upgrade(opened)
        yield opened
