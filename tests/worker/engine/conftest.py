import pytest

from tests.models.conftest import family  # noqa: F401
from tests.worker.engine.driving import SMOL, engine_for


@pytest.fixture
def engine(tiny_model):
    return engine_for(tiny_model)


@pytest.fixture(scope="session")
def smol_engine():
    return engine_for(SMOL, threads=2)
