import pytest

from promptmill.models.encoders.encoder import load_encoder
from promptmill.models.source import resolve_model


@pytest.fixture
def load(tmp_path):
    def loaded(model, precision="int8", kernel=None, threads=1):
        cache = tmp_path / "cache"
        return load_encoder(resolve_model(str(model), None, cache), precision, kernel, threads, cache)

    return loaded
