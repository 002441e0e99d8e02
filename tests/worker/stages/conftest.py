import pytest

from tests.models.conftest import family  # noqa: F401
from tests.tiny_models import write_tiny_llama


@pytest.fixture(scope="session")
def deep_model(tmp_path_factory):
    return write_tiny_llama(tmp_path_factory.mktemp("deep-llama"), num_hidden_layers=5)
