import numpy as np
import pytest

from promptmill.models.ops.choice import native_kernels
from promptmill.models.ops.interface import Expert, Routing
from promptmill.models.ops.native import NativeOps
from promptmill.models.ops.reference import TorchOps
from promptmill.models.weight import Weight
from tests.models.running import relative_error

COUNT, WIDTH, INNER_WIDTH, ROWS = 19, 45, 37, 70
RANDOM = np.random.default_rng(0)
SHAPES = [(INNER_WIDTH, WIDTH), (INNER_WIDTH, WIDTH), (WIDTH, INNER_WIDTH)]
ROUTINGS = [
    Routing(1),
    Routing(COUNT, normalised=False),
    Routing(5, scales=RANDOM.random(COUNT, np.float32)),
    Routing(4, sigmoid=True, epsilon=0.1, bias=RANDOM.integers(2, size=COUNT).astype(np.float32)),
]


def matrix(name, shape):
    values = RANDOM.standard_normal(shape, np.float32) / 6
    return Weight(name, shape, lambda: values)


EXPERTS = [Expert(*(matrix(f"{index}.{part}", shape) for part, shape in enumerate(SHAPES))) for index in range(COUNT)]
X = RANDOM.standard_normal((ROWS, WIDTH), np.float32)
TIED_LOGITS = RANDOM.integers(3, size=(ROWS, COUNT)).astype(np.float32)


def mixture(ops, routing, experts=EXPERTS):
    mix = ops.experts(experts, routing, "silu")
    ops.prepare()
    return mix


@pytest.mark.parametrize("kernel", native_kernels())
@pytest.mark.parametrize(("precision", "most_error"), [("int8", 0.02), ("bf16", 0.005)])
def test_a_row_gets_the_same_bits_in_any_batch_despite_ties(tmp_path, kernel, precision, most_error):
    for routing in ROUTINGS:
        together = mixture(NativeOps(precision, kernel, 3, tmp_path, "commit"), routing)(X, TIED_LOGITS, X)
        mix = mixture(NativeOps(precision, kernel, 1, tmp_path, "commit"), routing)
        alone = np.concatenate([mix(X[[row]], TIED_LOGITS[[row]], X[[row]]) for row in range(ROWS)])
        assert together.tobytes() == alone.tobytes()
        assert relative_error(together - X, mixture(TorchOps(1), routing)(X, TIED_LOGITS)) < most_error


def test_a_tie_goes_to_the_earlier_expert(tmp_path):
    def level(experts):
        mix = mixture(NativeOps("int8", native_kernels()[0], 1, tmp_path, "commit"), Routing(2), experts)
        return mix(X, np.zeros((ROWS, len(experts)), np.float32))

    assert np.array_equal(level(EXPERTS), level(EXPERTS[:2]))


@pytest.mark.parametrize("logit", [np.nan, np.inf, -np.inf])
def test_a_row_whose_logits_are_not_finite_disturbs_no_other(tmp_path, logit):
    mix, logits = mixture(NativeOps("int8", native_kernels()[0], 1, tmp_path, "commit"), Routing(5)), TIED_LOGITS.copy()
    logits[0] = logit
    assert np.array_equal(mix(X, logits)[1:], mix(X, TIED_LOGITS)[1:])
