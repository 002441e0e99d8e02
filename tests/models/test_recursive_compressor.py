import random

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from promptmill.core.outcomes import RequestError
from tests.models.compressor_reference import Reference, write_compressor
from tests.models.running import (
    FIXTURES,
    GREEDY,
    chat,
    copy_of,
    edit_config,
    encode,
    engine_for,
    expected_cases,
    generate,
    greedy,
    logits_of,
    random_ids,
    refusal,
    relative_error,
)

FIXTURE = FIXTURES / "recursive-compressor"
CASE = expected_cases("recursive-compressor")[-1]


def test_the_reference_gives_the_authors_logits():
    assert np.abs(Reference(FIXTURE).logits(CASE["prompt_ids"])[-1] - CASE["last_logits"]).max() < 1e-3


@pytest.mark.parametrize(("chunk_size", "compress_size", "length"), [(2, 1, 70), (2, 3, 19), (3, 2, 290), (8, 4, 140)])
def test_chunk_and_compress_sizes(tmp_path, chunk_size, compress_size, length):
    folder, token_ids = write_compressor(tmp_path, chunk_size, compress_size), random_ids(length)
    expected = Reference(folder).logits(token_ids)
    assert np.abs(logits_of(folder, token_ids) - expected).max() < 1e-3
    assert relative_error(logits_of(folder, token_ids, "bf16"), expected) < 0.015
    assert relative_error(logits_of(folder, token_ids, "int8"), expected) < 0.05

    prompts = [random_ids(length, seed=length) for length in (1, 2, 7)]  # each in another chunk phase
    for prompt, answer in zip(prompts, greedy(engine_for(folder, precision="fp32"), prompts, 12), strict=True):
        assert Reference(folder).logits(prompt + answer)[len(prompt) - 1 : -1].argmax(1).tolist() == answer


def test_a_follow_up_turn_starts_from_the_state_of_the_conversation():
    engine = engine_for(FIXTURE)
    letters = {str(token_id): 100.0 for token_id in encode(FIXTURE, {"prompt": "7"})[0][1:]}  # encodes as it decodes
    (first,) = generate(engine, chat("Tell me a story.", max_tokens=9, logit_bias=letters))
    follow_up = chat("Tell me a story.", first.choices[0].text, "Go on.", max_tokens=9, logprobs=5)
    (warm,), (cold,) = generate(engine, follow_up), generate(engine_for(FIXTURE), follow_up)
    assert warm.usage.cached_tokens == first.usage.prompt_tokens + 8
    assert cold.usage.cached_tokens == 0
    assert warm.choices == cold.choices

    (edited,) = generate(engine, chat("Tell me a story.", "Another answer.", "Go on.", max_tokens=1))
    assert edited.usage.cached_tokens == first.usage.prompt_tokens


def test_rows_with_a_common_instruction_start_after_it():
    requests = [{"prompt": [*random_ids(101), row, 9], "max_tokens": 2} for row in range(6)]
    outcomes = generate(engine_for(FIXTURE, max_batch=2), *requests)
    assert [outcome.usage.cached_tokens for outcome in outcomes] == [0, 0, 101, 101, 101, 101]


@pytest.mark.parametrize("seed", range(3))
def test_short_memory_changes_no_answer(tmp_path, seed):
    folder, rng = write_compressor(tmp_path, 2, 2), random.Random(seed)
    prompts = [random_ids(rng.randint(1, 30), seed=rng.randrange(2)) for _ in range(8)]
    requests = [{"prompt": prompt, "max_tokens": 25, "logprobs": 2, "n": 2, "ignore_eos": True} for prompt in prompts]
    tight = engine_for(folder, kv_memory="1MiB", speculate=4)
    answers = [outcome.choices for outcome in generate(tight, *requests)]
    assert answers == [outcome.choices for outcome in generate(engine_for(folder), *requests)]
    assert tight.load().preemptions > 0
    assert tight.load().kv_pages_used == 0
    assert f"capped at {tight.info.context_tokens} tokens" in tight.info.notices[0]
    assert "PROMPTMILL_SPECULATE has no effect" in tight.info.notices[1]


def test_memory_for_no_row_is_refused():
    assert "PROMPTMILL_KV_MEMORY is too small" in refusal(FIXTURE, kv_memory=5000)


def test_prompt_logprobs_are_whole_despite_a_kept_state():
    engine, request = engine_for(FIXTURE), {"prompt": random_ids(40), "max_tokens": 1, **GREEDY}
    scoring = {**request, "logprobs": 0, "prompt_logprobs": True}
    (cold,), _, (warm,) = generate(engine, scoring), generate(engine, request), generate(engine, scoring)
    assert len(cold.prompt_logprobs) == 40
    assert warm.prompt_logprobs == cold.prompt_logprobs


def test_chat_format():
    token_ids, text = encode(FIXTURE, chat(" one \n", "two", "three"))
    piece = text.vocabulary.encode
    assert token_ids == [1, *piece("[INST]one[/INST]"), *piece("two"), 2, 1, *piece("[INST]three[/INST]")]
    assert text.end_token_ids == {2}
    with pytest.raises(RequestError, match="no system turn"):
        encode(FIXTURE, chat("one", system="Be brief."))


def test_bfloat16_safetensors_without_the_mask(tmp_path):
    folder = copy_of(FIXTURE, tmp_path)
    state = torch.load(folder / "full_model.pt")
    (folder / "full_model.pt").unlink()
    save_file({name: t.bfloat16() for name, t in state.items() if "mask" not in name}, folder / "model.safetensors")
    assert relative_error(logits_of(folder, CASE["prompt_ids"])[-1], np.array(CASE["last_logits"])) < 0.03


@pytest.mark.parametrize(
    ("new_name", "named"),
    [
        ("compressor_query", "revision A"),
        ("layers.0.attention.chunk_pos_emb", "revision C"),
        ("layers.0.attention.other", "an unknown revision"),
    ],
)
def test_other_revisions_are_refused_by_name(tmp_path, new_name, named):
    folder = copy_of(FIXTURE, tmp_path)
    state = torch.load(folder / "full_model.pt")
    state[new_name] = state.pop("layers.0.attention.compressor_query_pos")
    torch.save(state, folder / "full_model.pt")
    assert f"is {named} of RecursiveCompressor" in refusal(folder)


def test_a_chunk_size_that_is_not_the_checkpoints_is_refused(tmp_path):
    folder = copy_of(FIXTURE, tmp_path)
    edit_config(folder, chunk_size=8)
    assert "mask_tril" in refusal(folder)
