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
