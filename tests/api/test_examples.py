import os
import subprocess
import sys

import pytest

from tests.harness.paths import ROOT

EXAMPLES = ROOT / "examples"


@pytest.mark.parametrize(
    ("name", "words"), [("poll", ["Paris", "tokens"]), ("stream", ["Paris"]), ("batch", ["Paris", "Tokyo", "Rome"])]
)
def test_the_example_prints_the_answers(smol_service, name, words):
    environment = os.environ | {"PROMPTMILL_SERVER": smol_service.url}
    command = [sys.executable, EXAMPLES / f"{name}.py"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert result.returncode == 0, result.stderr
    assert all(word in result.stdout for word in words), result.stdout
