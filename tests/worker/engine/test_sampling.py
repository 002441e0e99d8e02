"""The samplers' distributions and the logit edits, with transformers' processors as the oracle."""

import json

import numpy as np
import pytest
import torch
import transformers

from promptmill.core.outcomes import RequestError
from promptmill.models.ops.choice import choose_ops, native_kernels
from promptmill.worker.engine.logprobs import report_on
from promptmill.worker.engine.sampling import NO_MASK, NO_TOKEN, SamplingPlan, pick
from tests.tiny_models import write_tiny_llama
from tests.worker.engine.driving import add, answer, drain, engine_for, generate, task, watch_logits

END = 2


@pytest.fixture(params=[*native_kernels(), "torch"])
def ops(request, tmp_path):
    return choose_ops("fp32" if request.param == "torch" else "int8", request.param, 1, tmp_path, "")


def draw(ops, logits, count, top_k=0, temperature=1.0, top_p=1.0, min_p=0.0, masks=()):
    settings = (top_k, temperature, top_p, min_p, 0 if masks else NO_MASK, NO_TOKEN)
    plan = SamplingPlan([(index % 50, index // 50, *settings) for index in range(count)], masks=list(masks))
    return pick(ops, np.tile(np.float32(logits), (count, 1)), plan).token_ids


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"temperature": 0.5},
        {"top_k": 3},
        {"top_k": 40, "temperature": 2.0},
        {"top_p": 0.6},
        {"min_p": 0.1},
        {"top_p": 0.9, "min_p": 0.02, "temperature": 1.3},
        {"top_k": 30, "top_p": 0.8, "min_p": 0.15, "temperature": 0.8},
    ],
    ids=str,
)
def test_distribution(ops, settings):
    logits, count = np.random.default_rng(0).normal(0, 2, 333), 3000 if ops.kernel == "torch" else 20000
    warpers = {
        "temperature": transformers.TemperatureLogitsWarper,
        "top_k": transformers.TopKLogitsWarper,
        "top_p": transformers.TopPLogitsWarper,
        "min_p": transformers.MinPLogitsWarper,
    }
    scores = torch.tensor(logits)[None]
    for name in filter(settings.__contains__, warpers):
        scores = warpers[name](settings[name])(None, scores)
    expected = scores.softmax(1)[0].numpy() * count
    observed = np.bincount(draw(ops, logits, count, **settings), minlength=len(logits))
    assert not observed[expected == 0].any()
    assert (np.abs(observed - expected) < 4.5 * np.sqrt(expected) + 2).all()


@pytest.mark.parametrize("settings", [{"temperature": 0}, {"top_k": 1}, {"top_p": 0}, {"min_p": 1}], ids=str)
def test_the_extremes_are_greedy(ops, settings):
    logits = np.random.default_rng(1).normal(0, 1, 200)
    assert set(draw(ops, logits, 50, **settings)) == {logits.argmax()}


def test_masked_and_nan_logits_are_never_picked(ops):
    logits = np.zeros(70)
    logits[5] = np.nan
    mask = sum(1 << token for token in (5, 33, 69)).to_bytes(12, "little")
    assert set(draw(ops, logits, 100, masks=[mask])) == {33, 69}
    assert draw(ops, np.full(70, np.nan), 1) == [NO_TOKEN]


def test_edits_match_their_definitions(tiny_model):
    prompt = [9, 10, 11, 9]
    request = {"prompt": prompt, "max_tokens": 40, "temperature": 0.3, "seed": 5}
    edits = {"repetition_penalty": 1.3, "presence_penalty": -0.7, "frequency_penalty": 0.2, "min_tokens": 40}
    edits |= {"penalty_add": 0.4, "penalty_decay": 0.5, "logit_bias": {"9": -2.0, "50": 3.5}}
    engine = engine_for(tiny_model)
    seen = watch_logits(engine)
    token_ids = answer(engine, **request, **edits).token_ids
    edited = list(seen.values())
    assert len(set(token_ids)) < len(token_ids) == 40

    decaying = np.zeros(len(edited[0]))
    for index, token_id in enumerate(token_ids):
        seen.clear()
        answer(engine, prompt=prompt + token_ids[:index], max_tokens=1)
        history, scores = torch.tensor([prompt + token_ids[:index]]), torch.tensor(np.stack([*seen.values()]))
        scores = transformers.SequenceBiasLogitsProcessor({(9,): -2.0, (50,): 3.5})(history, scores)
        scores = transformers.RepetitionPenaltyLogitsProcessor(1.3)(history, scores)
        scores = transformers.MinNewTokensLengthLogitsProcessor(len(prompt), 40, END)(history, scores)
        counts = np.bincount(np.array(token_ids[:index], int), minlength=len(decaying))
        expected = scores[0].numpy() + 0.7 * (counts > 0) - 0.2 * counts - decaying
        np.testing.assert_allclose(edited[index], expected, atol=1e-5)
        decaying *= 0.5
        decaying[token_id] += 0.4


def test_what_ends_an_answer(engine):
    eager = {"prompt": "hi", "max_tokens": 6, "logit_bias": {str(END): 100}}
    ended, late, ignored, custom = generate(
        engine,
        [
            eager,
            {**eager, "min_tokens": 3},
            {**eager, "ignore_eos": True},
            {**eager, "logit_bias": {"70": 100}, "stop_token_ids": [70]},
        ],
    )
    assert (ended.choices[0].token_ids, ended.choices[0].text, ended.choices[0].finish_reason) == ([END], "", "stop")
    assert late.choices[0].token_ids.index(END) == 3
    assert (ignored.choices[0].token_ids, ignored.choices[0].finish_reason) == ([END] * 6, "length")
    assert (custom.choices[0].token_ids, custom.choices[0].text) == ([70], "")


def test_the_generation_config_gives_the_defaults(tmp_path):
    folder = write_tiny_llama(tmp_path)
    given = {"temperature": 0.6, "top_k": 5, "top_p": 0.9, "repetition_penalty": 1.2}
    expected = answer(engine_for(folder), prompt="hi", max_tokens=25, **given)
    (folder / "generation_config.json").write_text(json.dumps({"do_sample": True, "max_new_tokens": 25, **given}))
    engine = engine_for(folder)
    assert answer(engine, prompt="hi") == expected
    assert answer(engine, prompt="hi", top_k=0) != expected


def test_padding_ids_are_never_sampled(tmp_path):
    engine = engine_for(write_tiny_llama(tmp_path, vocab_size=2000))
    assert max(answer(engine, prompt="hi", max_tokens=100, ignore_eos=True).token_ids) < 268


@pytest.mark.parametrize("extreme", [{"temperature": 1e-300}, {"temperature": 1e300}, {"repetition_penalty": 1e-300}])
def test_extreme_settings_still_generate(engine, extreme):
    assert len(answer(engine, prompt="hi there", max_tokens=5, ignore_eos=True, **extreme).token_ids) == 5


def test_a_row_with_no_token_left_fails_alone(engine):
    add(engine, "stuck", prompt="hi", n=2, min_tokens=1, stop_token_ids=list(range(268)))
    add(engine, "fine", prompt="hi", max_tokens=3)
    endings = drain(engine)
    assert endings["stuck"].code == "no_finite_logit"
    assert endings["fine"].usage.completion_tokens == 3


@pytest.mark.parametrize("fields", [{"prompt": [268]}, {"logit_bias": {"268": 1.0}}, {"stop_token_ids": [999]}])
def test_an_unknown_token_id_is_refused(engine, fields):
    with pytest.raises(RequestError, match="the last is 267") as refusal:
        engine.prepare(task(0, **{"prompt": "hi", **fields}))
    assert refusal.value.param in fields


def test_of_equally_likely_tokens_the_lowest_ids_are_reported():
    logprobs = np.full(3000, -9, np.float32)
    logprobs[[2500, 40]] = -1, -2
    assert report_on(logprobs, 7, 5) == (-9, [(2500, -1), (40, -2), (0, -9), (1, -9), (2, -9)])
