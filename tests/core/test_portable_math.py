"""The maths library is the reference for the values, and stored digests for their last bits."""

import ast
import hashlib
import math
import re
from decimal import Decimal

import numpy as np
import pytest

from promptmill.core.portable_math import cos_and_sin, exp, exp_each, log, log_each, power, sigmoid
from tests.harness.paths import ROOT

SHARES = (np.random.PCG64(0).random_raw(4000) >> np.uint64(11)) / 2**53
POWERS = np.concatenate([(SHARES - 0.5) * 1400, (SHARES - 0.5) * 4])
POSITIVE = np.concatenate([np.ldexp(SHARES + 0.5, np.arange(4000, dtype=np.int32) % 2000 - 1000), 0.9 + SHARES / 5])
ANGLES = np.concatenate([SHARES * 2**32, (SHARES - 0.5) * 20, np.arange(4000) * math.pi / 2])

# Where a result can reach a dataset. The exceptions run on torch, ask a provider, or measure a fit.
EXACT_FOLDERS = ("core", "models", "wire", "worker/engine", "pipeline/steps")
EXCEPTIONS = re.compile(r"ops/reference|architectures/t(orch|ransformers)_|engine/hosted/|engine/scoring")
UNPORTABLE = re.compile(
    r"(math|np)\.(exp|expm1|exp2|log|log1p|log2|log10|logaddexp|(a|arc)?(cos|sin|tan)h?|pow|power|erfc?|hypot"
    r"|dot|matmul|einsum|linalg|argpartition)"
)


def test_values():
    assert exp_each(POWERS) == pytest.approx(np.exp(POWERS), rel=1e-15, abs=0)
    assert log_each(POSITIVE) == pytest.approx(np.log(POSITIVE), rel=1e-15, abs=0)
    assert np.abs(np.array(cos_and_sin(ANGLES)) - [np.cos(ANGLES), np.sin(ANGLES)]).max() < 1e-15
    assert power(1e6, 0.3) == pytest.approx(1e6**0.3, rel=1e-14)
    assert [sigmoid(x) for x in (-800, -2, 0, 800)] == pytest.approx([0, 1 / (1 + math.exp(2)), 0.5, 1], rel=1e-15)


def test_exp_nearly_always_gives_the_nearest_float():
    assert sum(exp(x) != float(Decimal(x).exp()) for x in POWERS.tolist()) < len(POWERS) / 100


def test_a_number_and_an_array_give_the_same_bits():
    assert list(map(exp, POWERS.tolist())) == exp_each(POWERS).tolist()
    assert list(map(log, POSITIVE.tolist())) == log_each(POSITIVE).tolist()


@pytest.mark.filterwarnings("error")
def test_edges():
    edges, expected = (
        [-math.inf, -1e6, -745, 0, 1e6, math.inf, math.nan],
        [0, 0, 5e-324, 1, math.inf, math.inf, math.nan],
    )
    np.testing.assert_array_equal([list(map(exp, edges)), exp_each(edges)], [expected] * 2)
    assert (log(1), log(5e-324)) == (0, pytest.approx(math.log(5e-324)))


def test_bits():
    results = np.concatenate([exp_each(POWERS), log_each(POSITIVE), *cos_and_sin(ANGLES)])
    assert hashlib.sha256(results.tobytes()).hexdigest()[:16] == "971fecbcfafe1006"


def test_nothing_that_decides_an_answer_calls_the_maths_library():
    """A model's digests would seldom show it, since most results are then rounded to float32."""

    def is_unportable(node):
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Pow):
            return bool(re.search(r"\d\.|^-", ast.unparse(node.right)))
        return isinstance(node, ast.Attribute) and UNPORTABLE.fullmatch(ast.unparse(node))

    paths = [path for folder in EXACT_FOLDERS for path in (ROOT / folder).rglob("*.py")]
    found = [
        f"{path.relative_to(ROOT)}:{node.lineno}: {ast.unparse(node)}"
        for path in paths
        if not EXCEPTIONS.search(path.as_posix())
        for node in ast.walk(ast.parse(path.read_text()))
        if is_unportable(node)
    ]
    assert (len(paths) > 100, found) == (True, [])
