import pytest

from promptmill.core.requests import JobRequest
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.translation import check_dataset
from tests.pipeline.driving import drive_dataset, written


@pytest.fixture
def check(tmp_path):
    def checked(content, **spec):
        path = written(tmp_path, content)
        return path, DatasetSpec(**spec), check_dataset(DatasetSpec(**spec), path, path.name)

    return checked


@pytest.fixture
def plan(tmp_path):
    """The requests that a dataset's rows become."""
    return lambda content, **fields: [JobRequest(**one) for one in drive_dataset(tmp_path, content, **fields).requests]


@pytest.fixture
def errors(check):
    return lambda content, **spec: [str(error) for error in check(content, **spec)[2].errors]
