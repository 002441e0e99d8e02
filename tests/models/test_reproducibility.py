"""In the native precisions a row's tokens and log-probabilities keep their bits, however the row is run."""

import pytest

from promptmill.models.ops.choice import native_kernels
from tests.models.compressor_reference import write_compressor
from tests.models.families import FAMILIES
from tests.models.running import FIXTURES, engine_for, generate, random_ids
from tests.tiny_models import write_tiny_llama

pytestmark = pytest.mark.parametrize("precision", ["int8", "int4", "bf16"])


def sampled(prompt, max_tokens=12):
    return {"prompt": prompt, "max_tokens": max_tokens, "temperature": 1, "seed": 7, "logprobs": 20, "ignore_eos": True}


def assert_reproducible(folder, **settings):
    request = sampled(random_ids(75))
    (alone,) = generate(engine_for(folder, **settings), request)

    # The first two prompts leave the step room for only a part of the third.
    mates = [sampled(random_ids(length, seed=length), max_tokens=length % 17 + 1) for length in (201, 22, 1, 13, 30)]
    chunked_in_a_batch = generate(engine_for(folder, threads=3, **settings), *mates[:2], request, *mates[2:])[2]
    assert chunked_in_a_batch.choices == alone.choices

    engine = engine_for(folder, **settings)
    generate(engine, sampled(request["prompt"][:53], max_tokens=1))
    (after_prefix_hit,) = generate(engine, request)
    assert after_prefix_hit.usage.cached_tokens >= 48
    assert after_prefix_hit.choices == alone.choices


@pytest.mark.parametrize("name", FAMILIES)
def test_common_families(family, name, precision):
    assert_reproducible(family(name)[0], precision=precision)


@pytest.mark.parametrize("name", ["codva2", "sam2", "recursive-compressor"])
def test_research_models(name, precision):
    assert_reproducible(FIXTURES / name, precision=precision)


@pytest.mark.parametrize("kernel", native_kernels())
def test_a_compressor_with_many_streams(tmp_path, kernel, precision):
    assert_reproducible(write_compressor(tmp_path, 4, 3), precision=precision, kernel=kernel)


@pytest.mark.parametrize("kernel", native_kernels())
@pytest.mark.parametrize(
    ("head_width", "heads", "kv_heads"), [(16, 3, 3), (22, 7, 1), (64, 9, 3), (72, 6, 2), (256, 2, 1)]
)
def test_ragged_sizes_on_every_kernel(tmp_path, head_width, heads, kv_heads, kernel, precision):
    sizes = {"head_dim": head_width, "num_attention_heads": heads, "num_key_value_heads": kv_heads}
    write_tiny_llama(tmp_path, model_type="mistral", sliding_window=41, hidden_size=53, intermediate_size=67, **sizes)
    assert_reproducible(tmp_path, precision=precision, kernel=kernel)
