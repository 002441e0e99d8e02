import numpy as np
import pytest

from promptmill.models.ops.choice import native_kernels
from promptmill.models.ops.interface import PAGE_TOKENS, Placement
from promptmill.models.ops.native import NativeOps
from promptmill.models.weight import Weight

WIDTH = 64


def attended(folder, kernel, queries, keys, values, wanted, precision="bf16", plain_keys=False):
    """One sequence's results for the wanted tokens."""
    tokens, pages = len(keys), len(keys) // PAGE_TOKENS + 1
    ops = NativeOps(precision, kernel, 2, folder, "commit")
    ops.linear(Weight("unused", (1, 1), lambda: np.ones((1, 1), np.float32)))  # a model has some weights
    attend = ops.attention(1, WIDTH, plain_keys=plain_keys)
    ops.prepare(pages, tokens)
    run = ops.compile(lambda x: attend(*np.split(x, 3, axis=1)), 3 * WIDTH, tokens)
    placement = Placement(
        np.arange(tokens, dtype=np.int32), np.zeros(tokens, np.int32), np.arange(pages, dtype=np.int32)
    )
    return run(np.hstack([queries, keys, values]).astype(np.float32), placement, np.array(wanted, np.int32)).copy()


def exact(queries, keys, values, token):
    scores = keys[: token + 1] @ queries[token] / WIDTH**0.5
    weights = np.exp(scores - scores.max())
    return weights @ values[: token + 1] / weights.sum()


def flat(random, tokens):
    """Equal weights on values that are all at their largest: the most that the sums must hold."""
    return np.zeros((tokens, WIDTH)), random.normal(size=(tokens, WIDTH)), np.ones((tokens, WIDTH))


def sink(random, tokens):
    """The first token has most of the weight, and each of the others less than half a level."""
    keys, values = np.zeros((tokens, WIDTH)), random.normal(1, 0.1, (tokens, WIDTH))
    keys[0], values[0] = 1.5, -1
    return np.ones((tokens, WIDTH)), keys, values


def biased(random, tokens):
    """Keys and queries with a large constant part in a few channels, as some models' biases give."""
    queries, keys, values = random.normal(size=(3, tokens, WIDTH))
    keys[:, :2] += 100
    queries[:, 1:3] += 3
    return queries, keys, values + 1


@pytest.mark.parametrize("case", [flat, sink, biased])
@pytest.mark.parametrize("kernel", native_kernels())
def test_a_long_text_keeps_its_precision(tmp_path, kernel, case):
    inputs, wanted = case(np.random.default_rng(0), 33_000), [32_999, 0, 2_000]
    expected = [exact(*inputs, token) for token in wanted]
    assert np.abs(attended(tmp_path, kernel, *inputs, wanted) - expected).max() < 0.01


@pytest.mark.parametrize("case", [flat, sink])
@pytest.mark.parametrize("kernel", native_kernels())
def test_so_it_does_with_an_eight_bit_cache(tmp_path, kernel, case):
    inputs, wanted = case(np.random.default_rng(0), 33_000), [32_999, 0, 200, 2_000]
    expected = [exact(*inputs, token) for token in wanted]
    assert np.abs(attended(tmp_path, kernel, *inputs, wanted, "int8", plain_keys=True) - expected).max() < 0.02


@pytest.mark.parametrize("kernel", native_kernels())
def test_eight_bit_keys_survive_a_large_channel(tmp_path, kernel):
    queries, keys, values = np.random.default_rng(0).normal(size=(3, 300, WIDTH))
    keys[:, 9] += 30  # unrotated, it would leave the other channels a few levels each
    found = attended(tmp_path, kernel, queries, keys, values, range(300), "int8", plain_keys=True)
    expected = np.array([exact(queries, keys, values, token) for token in range(300)])
    assert 0.002 < np.linalg.norm(found - expected) / np.linalg.norm(expected) < 0.025


def test_the_wanted_rows_are_those_of_a_whole_run(tmp_path):
    inputs, kernel = np.random.default_rng(0).normal(size=(3, 50, WIDTH)), native_kernels()[0]
    whole = attended(tmp_path, kernel, *inputs, range(50))
    for wanted in ([], [49], [7, 8, 30]):
        assert np.array_equal(attended(tmp_path, kernel, *inputs, wanted), whole[wanted])


@pytest.mark.parametrize("kernel", native_kernels())
@pytest.mark.parametrize("case", [flat, sink])
def test_attention_within_a_long_text_neither_overflows_nor_loses_small_weights(tmp_path, kernel, case):
    queries, keys, values = case(np.random.default_rng(0), tokens := 2000)
    ops = NativeOps("bf16", kernel, 2, tmp_path, "commit")
    ops.linear(Weight("unused", (1, 1), lambda: np.ones((1, 1), np.float32)))
    attend = ops.text_attention(WIDTH)
    ops.prepare()
    run = ops.compile(lambda x: attend(*np.split(x, 3, axis=1)), 3 * WIDTH, tokens)
    got = run(np.hstack([queries, keys, values]).astype(np.float32), Placement.of_texts([tokens]))
    np.testing.assert_allclose(got[-1], exact(queries, keys, values, tokens - 1), atol=0.003)
