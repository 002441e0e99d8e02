"""SmolLM2's prompts, logits and tokens, with transformers as the oracle."""

import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from promptmill.models.source import resolve_repository
from tests.worker.engine.driving import SMOL, engine_for, generate, task, watch_logits
from tests.worker.engine.weighing import asking, reference_weights

CONVERSATIONS = [
    [{"role": "user", "content": "Why is the sky blue? " * 60}],
    [
        {"role": "system", "content": "Answer in French. 🔥"},
        {"role": "user", "content": "Name a fruit."},
        {"role": "assistant", "content": "Une pêche."},
        {"role": "user", "content": "Three more, please."},
    ],
]
NEW_TOKENS = 16


def pretrained(kind, **options):
    """At the commit that the engines of all tests have. By name alone, it could move the cache's main to another."""
    return kind.from_pretrained(SMOL, revision=resolve_repository(SMOL).commit, **options)


@pytest.fixture(scope="module")
def oracle():
    return pretrained(AutoModelForCausalLM, dtype=torch.float32).requires_grad_(False)


@pytest.fixture(scope="module")
def prompts():
    tokenizer = pretrained(AutoTokenizer)
    return [tokenizer.apply_chat_template(chat, add_generation_prompt=True)["input_ids"] for chat in CONVERSATIONS]


@pytest.fixture(scope="module")
def fp32_engine():
    return engine_for(SMOL, precision="fp32")


def test_prompts_are_tokenized_alike(smol_engine, prompts):
    assert [smol_engine.prepare(task(0, messages=chat)).prompt.token_ids for chat in CONVERSATIONS] == prompts


def test_fp32_logits_and_greedy_tokens_in_one_batch(oracle, fp32_engine, prompts):
    seen = watch_logits(fp32_engine)
    greedy = {"temperature": 0, "max_tokens": NEW_TOKENS, "ignore_eos": True}
    outcomes = generate(fp32_engine, [{"prompt": ids, "seed": row, **greedy} for row, ids in enumerate(prompts)])
    streams = list(dict.fromkeys(stream for stream, _ in seen))
    for prompt, outcome, stream in zip(prompts, outcomes, streams, strict=True):
        token_ids = outcome.choices[0].token_ids
        expected = oracle(torch.tensor([prompt + token_ids])).logits[0, len(prompt) - 1 : -1].numpy()
        assert token_ids == expected.argmax(axis=1).tolist()
        assert np.abs(np.stack([seen[stream, index] for index in range(NEW_TOKENS)]) - expected).max() < 1e-3


def test_logprobs_of_a_cached_chunked_prompt_and_its_answer(oracle, fp32_engine, prompts):
    request = {"prompt": prompts[0], "max_tokens": 3, "temperature": 0.5, "presence_penalty": 1.0, "logprobs": 3}
    generate(fp32_engine, [request])
    [outcome] = generate(fp32_engine, [{**request, "prompt_logprobs": True, "n": 2}])
    token_ids = prompts[0] + outcome.choices[0].token_ids
    expected = oracle(torch.tensor([token_ids])).logits[0, :-1].log_softmax(1)
    entries = (outcome.prompt_logprobs + outcome.choices[0].logprobs)[1:]
    own = expected[range(len(expected)), token_ids[1:]]
    assert [entry["logprob"] for entry in entries] == pytest.approx(own.tolist(), abs=1e-3)
    top = [[likely["logprob"] for likely in entry["top_logprobs"]] for entry in entries]
    np.testing.assert_allclose(top, expected.topk(3).values, atol=1e-3)


def test_label_weights_after_a_chat_prompt(oracle, fp32_engine, prompts):
    labels, tokenizer = ["une", "une pomme", "1", "10", "яблоко"], pretrained(AutoTokenizer)
    [outcome] = generate(fp32_engine, [asking(labels, messages=CONVERSATIONS[1])])
    expected = reference_weights(
        lambda ids: oracle(torch.tensor([ids])).logits[0].numpy(), tokenizer.encode, prompts[1], labels, raw=False
    )
    assert outcome.choices[0].label_logprobs == pytest.approx(np.log(expected), abs=1e-3)
