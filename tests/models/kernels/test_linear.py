import itertools

import numpy as np
import pytest

from promptmill.models.ops.choice import native_kernels
from promptmill.models.ops.native import NativeOps
from promptmill.models.weight import Weight


@pytest.mark.parametrize("kernel", native_kernels())
def test_extreme_weights_and_inputs_overflow_no_sum(tmp_path, kernel):
    signs = np.tile(np.array(list(itertools.product([-1, 0, 1], repeat=8)), np.float32), 4)
    weights = signs[signs.all(axis=1)]
    inputs = np.concatenate([signs, signs * np.random.default_rng(0).uniform(0.9, 1, signs.shape).astype(np.float32)])
    ops = NativeOps("int8", kernel, 1, tmp_path, "commit")
    linear = ops.linear(Weight("extremes", weights.shape, lambda: weights))
    ops.prepare()
    # Rounding moves each of the 32 inputs by at most 1/63. An overflow would cost 4 or more.
    assert np.abs(linear(inputs) - inputs @ weights.T).max() < 0.55


def product(folder, precision, kernel, inputs, *weights, **options):
    ops = NativeOps(precision, kernel, 1, folder, "commit")
    linear = ops.linear(*(Weight(name, values.shape, values.copy) for name, values in weights), **options)
    ops.prepare()
    return linear(inputs)


@pytest.mark.parametrize("kernel", native_kernels())
def test_four_bit_weights_beat_a_grid_from_least_to_greatest(tmp_path, kernel):
    weights = np.random.default_rng(0).standard_t(5, (77, 96)).astype(np.float32)
    weights[:2] = [[0], [0.37]]  # groups without a range
    stored = product(tmp_path, "int4", kernel, np.eye(96, dtype=np.float32), ("up", weights)).T

    groups = weights[2:].reshape(-1, 32)
    least, step = groups.min(axis=1, keepdims=True), np.ptp(groups, axis=1, keepdims=True) / 15
    plain_error = np.mean((np.rint((groups - least) / step) * step + least - groups) ** 2)
    assert 0.6 * plain_error < np.mean((stored[2:] - weights[2:]) ** 2) < 0.87 * plain_error
    assert np.allclose(stored[:2], weights[:2], atol=1e-3)


def test_a_sensitive_matrix_keeps_eight_bits_inside_a_stack(tmp_path):
    random, kernel = np.random.default_rng(0), native_kernels()[0]
    weights = [(name, random.normal(size=(40, 70)).astype(np.float32)) for name in ("k_proj", "v_proj", "other")]
    inputs, bias = random.normal(size=(9, 70)).astype(np.float32), np.arange(120, dtype=np.float32)
    alone = [
        product(tmp_path, precision, kernel, inputs, weight, bias=own)
        for precision, weight, own in zip(("int4", "int8", "int4"), weights, np.split(bias, 3), strict=True)
    ]
    assert np.array_equal(product(tmp_path, "int4", kernel, inputs, *weights, bias=bias), np.hstack(alone))
