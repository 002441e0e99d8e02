"""A sequence's logit bits and tokens do not depend on how it was run."""

import random

import pytest

from promptmill.models.ops.choice import native_kernels
from promptmill.worker.engine import scheduler
from tests.tiny_models import write_tiny_llama
from tests.worker.engine.driving import SMOL, engine_for, generate, watch_logits


def requests_for(rows, max_tokens):
    rng = random.Random(7)
    shared = [rng.randrange(3, 260) for _ in range(37)]
    return [
        {
            "prompt": shared[: rng.choice([0, 16, 37])] + [rng.randrange(3, 260) for _ in range(rng.randint(1, 30))],
            "max_tokens": rng.randint(max_tokens // 2, max_tokens),
            "ignore_eos": True,
            "seed": row,
            **rng.choice(
                [{"temperature": 0}, {"top_k": 20, "top_p": 0.9}, {"top_p": 0.8, "frequency_penalty": 0.5}, {}]
            ),
        }
        for row in range(rows)
    ]


def observe(engine, groups):
    logits = watch_logits(engine)
    tokens = {
        request["seed"]: outcome.choices[0].token_ids
        for group in groups
        for request, outcome in zip(group, generate(engine, group), strict=True)
    }
    return tokens, {key: row.tobytes() for key, row in logits.items()}


def check_every_way(model, requests, monkeypatch, **settings):
    def fresh(**more):
        return engine_for(model, **settings, **more)

    expected = observe(fresh(max_batch=1), [[request] for request in requests])
    assert len(expected[1]) == sum(request["max_tokens"] for request in requests)

    for threads in (1, 2, 3, 5):
        shuffled = random.Random(threads).sample(requests, len(requests))
        assert observe(fresh(threads=threads, max_batch=2 * threads + 3), [shuffled]) == expected

    warm = fresh()
    assert sum(outcome.usage.cached_tokens for outcome in generate(warm, requests[:1])) == 0
    generate(warm, requests)
    assert all(outcome.usage.cached_tokens > outcome.usage.prompt_tokens - 17 for outcome in generate(warm, requests))
    assert observe(warm, [requests]) == expected

    cramped = fresh(kv_memory=9 * warm._runner.ops.page_bytes)
    assert observe(cramped, [requests]) == expected
    assert cramped.load().preemptions > 0

    assert observe(fresh(speculate=4, max_batch=3), [requests]) == expected

    for chunk_tokens in (1, 7):
        monkeypatch.setattr(scheduler, "PREFILL_TOKENS", chunk_tokens)
        assert observe(fresh(), [requests]) == expected


@pytest.mark.parametrize("precision", ["int8", "int4", "bf16"])
@pytest.mark.parametrize("kernel", native_kernels())
def test_a_ragged_model_on_each_kernel(tmp_path, monkeypatch, kernel, precision):
    sizes = {"hidden_size": 90, "intermediate_size": 139, "num_attention_heads": 6, "head_dim": 24}
    model = write_tiny_llama(tmp_path, **sizes)
    check_every_way(model, requests_for(14, 60), monkeypatch, kernel=kernel, precision=precision)


def test_the_real_model(monkeypatch):
    check_every_way(SMOL, requests_for(5, 36), monkeypatch)


def test_choices_differ_share_their_prompt_and_do_not_depend_on_n(engine):
    request = {"prompt": "x" * 100, "max_tokens": 20, "ignore_eos": True, "seed": 3}
    [four] = generate(engine, [{**request, "n": 4}])
    assert engine.load().prefilled_tokens == 100 + 3 * (100 % 16)
    assert len({tuple(choice.token_ids) for choice in four.choices}) == 4
    assert generate(engine, [{**request, "n": 2}])[0].choices == four.choices[:2]


def test_drafts_are_accepted_on_a_copy_and_change_nothing(smol_engine):
    text = "The harbour master counted eleven boats at dawn, and two more came in before the market opened."
    request = {"prompt": f"{text}\n{text}\n", "max_tokens": 20, "temperature": 0.4, "seed": 1, "logprobs": 2}
    [plain] = generate(smol_engine, [request])
    drafting = engine_for(SMOL, speculate=6)
    [drafted] = generate(drafting, [request])
    assert drafted.choices == plain.choices
    assert drafted.usage.draft_tokens_proposed >= drafted.usage.draft_tokens_accepted >= 10
    assert drafting.load().steps == drafted.usage.completion_tokens - drafted.usage.draft_tokens_accepted
