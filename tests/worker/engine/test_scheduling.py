import random
from collections import Counter

import pytest

from promptmill.worker.engine.interface import Delta, Failed, Finished, Started
from promptmill.worker.engine.memory.states import PAGE_BYTES
from tests.models.running import FIXTURES
from tests.tiny_models import write_tiny_llama
from tests.worker.engine.driving import add, answer, drain, engine_for, generate

ENDLESS = {"ignore_eos": True, "logprobs": 0}  # with logprobs, every token is a Delta


def cramped(tiny_model, pages, **settings):
    return engine_for(tiny_model, kv_memory=pages * engine_for(tiny_model)._runner.ops.page_bytes, **settings)


def test_rows_that_arrive_together_compute_their_instruction_once(engine):
    outcomes = generate(engine, [{"prompt": [7] * 160 + [row + 10], "max_tokens": 2} for row in range(20)])
    assert [outcome.usage.cached_tokens for outcome in outcomes] == [0] + [160] * 19
    assert engine.load().prefilled_tokens == 160 + 20
    assert engine.load().steps == 2


def test_a_finished_rows_slot_is_refilled_at_the_next_step(tiny_model):
    engine = engine_for(tiny_model, max_batch=2)
    generate(engine, [{"prompt": "hi", "max_tokens": tokens, **ENDLESS} for tokens in (10, 3, 3, 4)])
    assert engine.load().steps == 10


def test_a_long_prompt_does_not_stall_a_stream(engine):
    add(engine, "stream", prompt="hi", max_tokens=50, **ENDLESS)
    add(engine, "long", prompt=[9] * 1500, max_tokens=1)
    steps = [engine.step() for _ in range(5)]
    assert all([event.job_id for event in events if isinstance(event, Delta)] == ["stream"] for events in steps)


@pytest.mark.parametrize("pages", [12, 1000])
def test_an_interactive_job_starts_at_once_in_a_full_batch(tiny_model, pages):
    engine = cramped(tiny_model, pages, max_batch=4)
    for row in range(20):
        add(engine, row, prompt=[10 + row] * 20, max_tokens=100, **ENDLESS)
    for _ in range(20):
        engine.step()
    add(engine, "urgent", interactive=True, prompt="now " * 10, max_tokens=5, **ENDLESS)
    first, second = ([event.job_id for event in engine.step() if isinstance(event, Delta)] for _ in range(2))
    assert first == ["urgent"]
    assert "urgent" in second
    assert 2 <= len(second) <= 4


@pytest.mark.parametrize(("max_batch", "pages"), [(1, 1000), (8, 1000), (8, 6)])
def test_a_flood_of_interactive_jobs_does_not_starve_bulk(tiny_model, max_batch, pages):
    engine = cramped(tiny_model, pages, max_batch=max_batch)
    for step in range(400):
        add(engine, step, interactive=True, prompt=[10 + step % 200] * 20, max_tokens=8, **ENDLESS)
        if step == 5:
            add(engine, "bulk", prompt=[5] * 60, max_tokens=20, **ENDLESS)
        if any(isinstance(event, Finished) and event.job_id == "bulk" for event in engine.step()):
            return
    pytest.fail("the bulk sequence did not finish")


def test_cancelling_keeps_the_partial_text_and_leaves_the_others(engine):
    request = {"prompt": "hello", "max_tokens": 30, **ENDLESS}
    expected = answer(engine, **request)
    add(engine, "cancelled", **request)
    streamed = "".join(event.text for _ in range(10) for event in engine.step() if isinstance(event, Delta))
    add(engine, "kept", **request)
    [choice] = engine.cancel("cancelled").choices
    assert (choice.text, choice.token_ids, choice.finish_reason) == (streamed, expected.token_ids[:10], "cancelled")
    assert engine.cancel("cancelled") is None
    assert drain(engine)["kept"].choices == [expected]


def test_the_context_is_capped_to_the_memory_with_a_notice(tiny_model):
    engine = cramped(tiny_model, 4)
    assert engine.info.context_tokens == 64
    assert "capped at 64 of the model's 2048" in engine.info.notices[0]
    outcomes = generate(engine, [{"prompt": [10 + row] * 30, "ignore_eos": True} for row in range(3)])
    assert [outcome.usage.completion_tokens for outcome in outcomes] == [34] * 3


@pytest.mark.parametrize("seed", range(12))
def test_random_traffic_under_memory_pressure_changes_no_sequence(tiny_model, seed):
    rng = random.Random(seed)
    engine = cramped(tiny_model, rng.randint(7, 20), max_batch=rng.randint(1, 9), speculate=rng.choice([0, 3]))
    requests, outcomes, started = {}, {}, Counter()
    for step in range(20_000):
        if step < 120 and rng.random() < 0.3:
            prompt = [rng.choice([5, 6])] * rng.randint(0, 50) + [rng.randrange(3, 200)] * rng.randint(1, 20)
            request = {"prompt": prompt, "max_tokens": rng.randint(1, 40), "seed": step, "n": rng.choice([1, 1, 3])}
            requests[str(step)] = request | rng.choice([{}, {"top_k": 2}, {"logprobs": 1, "prompt_logprobs": True}])
            add(engine, step, interactive=rng.random() < 0.3, **requests[str(step)])
        if requests and rng.random() < 0.02 and engine.cancel(victim := rng.choice(list(requests))):
            del requests[victim]
        for event in engine.step():
            assert not isinstance(event, Failed)
            started[event.job_id] += isinstance(event, Started)
            if isinstance(event, Finished):
                outcomes[event.job_id] = event.outcome
        if step > 120 and not engine.has_work:
            break
    assert outcomes.keys() == requests.keys()
    assert set(started.values()) == {1}
    assert engine.load().kv_pages_used == 0
    for job_id, expected in zip(requests, generate(engine_for(tiny_model), list(requests.values())), strict=True):
        assert outcomes[job_id].choices == expected.choices
        assert outcomes[job_id].prompt_logprobs == expected.prompt_logprobs


def cached_in_a_second_cycle(engine, prompts):
    for _ in range(2):
        outcomes = [generate(engine, [{"prompt": prompt, "max_tokens": 1}])[0] for prompt in prompts]
    return {outcome.usage.cached_tokens for outcome in outcomes}


def test_prefixes_stay_cached_while_the_budget_has_room(tmp_path):
    engine = engine_for(write_tiny_llama(tmp_path, num_attention_heads=8, num_key_value_heads=8, head_dim=256))
    prompts = [[10 + row] * 65 for row in range(150)]
    assert len(prompts) * 4 * engine._runner.ops.page_bytes > 146 * 2**20
    assert cached_in_a_second_cycle(engine, prompts) == {64}


def test_states_stay_kept_while_the_budget_has_room():
    model, prompts = FIXTURES / "recursive-compressor", [[10 + row] * 20 for row in range(8)]
    state_bytes = engine_for(model)._runner.memory.pages_for(21) * PAGE_BYTES
    engine = engine_for(model, kv_memory=10 * state_bytes)
    for prompt in prompts:
        answer(engine, prompt=prompt, max_tokens=1)
    assert generate(engine, [{"prompt": [*prompts[0], 5], "max_tokens": 1}])[0].usage.cached_tokens == 20
