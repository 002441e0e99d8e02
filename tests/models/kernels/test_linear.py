import functools
import itertools

import gguf
import numpy as np
import pytest

from promptmill.models.blocks import block_dtype
from promptmill.models.ops.choice import native_kernels
from promptmill.models.ops.native import NativeOps
from promptmill.models.weight import Weight


def rotation(width):
    """Of models/kernels/rotation.h, for a power of two: it takes a row to the one that is rounded, in its order."""
    states = itertools.accumulate(range(width), lambda state, _: (state * 1664525 + 1013904223) % 2**32, initial=1)
    signs = 1 - 2 * (np.array(list(states)[1:]) >> 31)
    rows = signs[:, None] * functools.reduce(np.kron, [[[1, 1], [1, -1]]] * (width.bit_length() - 1)) / width**0.5
    return rows.reshape(width, -1, 4, 16).swapaxes(2, 3).reshape(width, width)


@pytest.mark.parametrize("format", ["int8", "q8"])
@pytest.mark.parametrize("kernel", native_kernels())
def test_extreme_weights_and_inputs_overflow_no_sum(tmp_path, kernel, format):
    signs = np.tile(np.array(list(itertools.product([-1, 0, 1], repeat=8)), np.float32), 4)
    weights = stored = signs[signs.all(axis=1)]
    inputs = np.concatenate([signs, signs * np.random.default_rng(0).uniform(0.9, 1, signs.shape).astype(np.float32)])
    expected = inputs @ weights.T
    if format == "int8":  # they are to be extreme once they are rotated
        inputs, stored = ((rows @ rotation(64).T[:32]).astype(np.float32) for rows in (inputs, weights))
    else:
        stored = gguf.quantize(weights, gguf.GGMLQuantizationType.Q8_0).view(block_dtype("Q8_0", 34))
    ops = NativeOps("int8", kernel, 1, tmp_path, "commit")
    linear = ops.linear(Weight("extremes", (len(weights), inputs.shape[1]), lambda: stored, format))
    ops.prepare()
    # Rounding moves each of the 32 inputs by at most 1/63. An overflow would cost 4 or more.
    assert np.abs(linear(inputs) - expected).max() < 0.55


@pytest.mark.parametrize("precision", ["int8", "int4"])
def test_inputs_that_lie_along_their_weights_overflow_no_sum(tmp_path, precision):
    random = np.random.default_rng(0)
    shapes = random.normal(size=(400, 1024)) * (random.random((400, 1024)) < random.uniform(0.05, 1, (400, 1)))
    shapes[:200], shapes[:20] = np.sign(shapes[:200]), 1
    rows = (shapes @ rotation(1024).T).astype(np.float32)
    inputs = np.concatenate([rows, -rows])
    in_32_bits = product(tmp_path, precision, "plain", inputs, ("up", rows))
    assert np.allclose(in_32_bits[:20, :20], 1024, rtol=0.015)  # these reach both greatest lengths
    for kernel in native_kernels():
        assert np.array_equal(product(tmp_path, precision, kernel, inputs, ("up", rows)), in_32_bits)


@pytest.mark.parametrize("width", [40, 192, 250, 640, 2048])
@pytest.mark.parametrize("kernel", native_kernels())
def test_an_outlier_or_a_mean_does_not_drown_the_other_inputs(tmp_path, kernel, width):
    random = np.random.default_rng(width)
    weights, inputs = (random.normal(size=(rows, width)).astype(np.float32) for rows in (70, 27))
    inputs[:9, 5], inputs[9:18] = 3 * width**0.5, inputs[9:18] + 3
    expected = inputs @ weights.T
    errors = product(tmp_path, "int8", kernel, inputs, ("up", weights)) - expected
    assert (np.linalg.norm(errors, axis=1) / np.linalg.norm(expected, axis=1)).max() < 0.025


def test_an_input_with_a_massive_weight_keeps_all_its_weights_almost_exact(tmp_path):
    weights = np.random.default_rng(0).normal(size=(300, 2048)).astype(np.float32)
    weights[7, 1500] = 70
    stored = product(tmp_path, "int8", native_kernels()[0], np.eye(2048, dtype=np.float32), ("down", weights)).T
    errors = np.sqrt(np.mean((stored - weights) ** 2, axis=0))
    assert errors[1500] < np.median(errors) / 10 < 0.001


@pytest.mark.parametrize("kernel", native_kernels())
def test_a_nan_shows_in_its_own_row_alone(tmp_path, kernel):
    inputs = np.ones((3, 200), np.float32)
    inputs[1, 77] = np.nan
    found = product(tmp_path, "int8", kernel, inputs, ("up", np.ones((5, 200), np.float32)))
    assert np.isnan(found).tolist() == [[False] * 5, [True] * 5, [False] * 5]


def product(folder, precision, kernel, inputs, *weights, **options):
    ops = NativeOps(precision, kernel, 1, folder, "commit")
    linear = ops.linear(*(Weight(name, values.shape, values.copy) for name, values in weights), **options)
    ops.prepare()
    return linear(inputs)


@pytest.mark.parametrize("kernel", native_kernels())
def test_four_bit_weights_beat_a_grid_from_least_to_greatest(tmp_path, kernel):
    weights = np.random.default_rng(0).standard_t(5, (77, 96)).astype(np.float32)
    weights[0] = 0
    stored = product(tmp_path, "int4", kernel, np.eye(96, dtype=np.float32), ("up", weights)).T

    groups = weights[1:].reshape(-1, 32)
    least, step = groups.min(axis=1, keepdims=True), np.ptp(groups, axis=1, keepdims=True) / 15
    plain_error = np.mean((np.rint((groups - least) / step) * step + least - groups) ** 2)
    assert 0.3 * plain_error < np.mean((stored[1:] - weights[1:]) ** 2) < 0.87 * plain_error
    assert not stored[0].any()


@pytest.mark.parametrize("width", [40, 576, 1100, 2560])
@pytest.mark.parametrize("precision", ["int8", "int4", "bf16"])
def test_a_row_has_the_same_bits_on_every_kernel_and_among_any_others(tmp_path, precision, width):
    random = np.random.default_rng(width)
    weights, inputs = (random.standard_t(3, (rows, width)).astype(np.float32) for rows in (77, 83))
    expected = product(tmp_path, precision, "plain", inputs, ("up", weights))
    assert np.linalg.norm(expected - inputs @ weights.T) < 0.1 * np.linalg.norm(expected)
    for kernel, rows in itertools.product(native_kernels(), (1, 2, 3, 7, 16, 17, 33, 83)):
        assert np.array_equal(product(tmp_path, precision, kernel, inputs[:rows], ("up", weights)), expected[:rows])


def test_a_sensitive_matrix_keeps_eight_bits_inside_a_stack(tmp_path):
    random, kernel = np.random.default_rng(0), native_kernels()[0]
    weights = [(name, random.normal(size=(40, 70)).astype(np.float32)) for name in ("k_proj", "v_proj", "other")]
    inputs, bias = random.normal(size=(9, 70)).astype(np.float32), np.arange(120, dtype=np.float32)
    alone = [
        product(tmp_path, precision, kernel, inputs, weight, bias=own)
        for precision, weight, own in zip(("int4", "int8", "int4"), weights, np.split(bias, 3), strict=True)
    ]
    assert np.array_equal(product(tmp_path, "int4", kernel, inputs, *weights, bias=bias), np.hstack(alone))
