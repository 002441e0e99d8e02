import json

import pytest

from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.planning import check_input, plan_rows


@pytest.fixture
def check(tmp_path):
    def checked(content, **spec):
        """Text is CSV, and a list is JSON lines."""
        path = tmp_path / ("in.csv" if isinstance(content, str) else "in.jsonl")
        path.write_text(content if isinstance(content, str) else "\n".join(map(json.dumps, content)))
        return path, DatasetSpec(**spec), check_input(path, path.name, DatasetSpec(**spec))

    return checked


@pytest.fixture
def plan(check):
    def planned(content, start=0, stop=None, **fields):
        path, spec, report = check(content, **fields)
        assert report.errors == []
        return [row.request for row in plan_rows(path, spec, report.state, start, stop or report.first_rows)]

    return planned


@pytest.fixture
def errors(check):
    return lambda content, **spec: [str(error) for error in check(content, **spec)[2].errors]
