"""The matrix unit's sums are exact, so it gives the vector unit's bits."""

import pytest

from promptmill.models.ops.choice import native_kernels
from tests.models.running import engine_for, generate, random_ids
from tests.models.test_reproducibility import sampled
from tests.tiny_models import write_tiny_llama

pytestmark = pytest.mark.skipif("amx" not in native_kernels(), reason="needs a CPU with AMX")
KERNELS = ("amx", "avx512_vnni")


@pytest.mark.parametrize("window", [None, 41])
@pytest.mark.parametrize(("heads", "kv_heads"), [(2, 2), (9, 3), (7, 1), (20, 1)])
def test_attention(tmp_path, heads, kv_heads, window):
    sizes = {"head_dim": 64, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    write_tiny_llama(tmp_path, model_type="mistral", sliding_window=window, **sizes)
    # Rows part inside a page, and the longest need several blocks of values.
    requests = [sampled(random_ids(70) + random_ids(own, seed=own), max_tokens=20) for own in (1, 9, 26, 120, 260, 301)]
    matrices, vectors = (generate(engine_for(tmp_path, kernel=kernel), *requests) for kernel in KERNELS)
    assert [answer.choices for answer in matrices] == [answer.choices for answer in vectors]
