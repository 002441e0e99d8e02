"""The research models against their authors' own outputs."""

import numpy as np
import pytest

from tests.models.running import FIXTURES, engine_for, expected_cases, greedy, logits_of, relative_error

pytestmark = pytest.mark.parametrize("name", ["codva2", "sam2", "recursive-compressor"])


def test_logits(name):
    for case in expected_cases(name):
        assert np.abs(logits_of(FIXTURES / name, case["prompt_ids"])[-1] - case["last_logits"]).max() < 1e-3


def test_greedy_tokens_alone_and_batched(name):
    prompts, expected = zip(*((case["prompt_ids"], case["greedy_ids"]) for case in expected_cases(name)), strict=True)
    alone = engine_for(FIXTURES / name, precision="fp32")
    assert [greedy(alone, [prompt], 24)[0] for prompt in prompts] == list(expected)
    assert greedy(engine_for(FIXTURES / name, precision="fp32"), prompts, 24) == list(expected)


@pytest.mark.parametrize(("precision", "most_error"), [("bf16", 0.03), ("int8", 0.1)])
def test_native_logits(name, precision, most_error):
    for case in expected_cases(name):
        logits = logits_of(FIXTURES / name, case["prompt_ids"], precision)[-1]
        assert relative_error(logits, np.array(case["last_logits"])) < most_error
