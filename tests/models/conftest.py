import functools

import pytest


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """`family(name)` gives a shared folder, and the transformers model that is saved in it."""
    from tests.models.families import FAMILIES, sized, write_model

    @functools.cache
    def written(name, **more_changes):
        folder = tmp_path_factory.mktemp(name)
        model_type, changes = FAMILIES[name]
        return folder, write_model(folder, sized(model_type, **changes | more_changes))

    return written
