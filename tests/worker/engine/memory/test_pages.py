"""KV pages, the pages of sliding windows and recurrent states, under one budget."""

import mmap
import random
from pathlib import Path

import pytest

from promptmill.worker.engine.interface import Failed, Finished
from promptmill.worker.engine.memory import pages, slots
from tests.models.families import SHORT_TOKENS
from tests.models.running import random_ids, refusal
from tests.tiny_models import write_tiny_llama
from tests.worker.engine.driving import add, engine_for, generate
from tests.worker.engine.weighing import asking

SAMPLED = {"temperature": 1, "logprobs": 2, "ignore_eos": True}


def room_for(folder, tokens, sequences=1):
    runner = engine_for(folder)._runner
    return sequences * runner.memory.bytes_for(tokens) + runner.ops.page_bytes


def rows_after(instruction, count):
    return [
        {"prompt": [*instruction, 3 + row, *random_ids(20, row)], "max_tokens": 3, **SAMPLED} for row in range(count)
    ]


@pytest.mark.parametrize("name", ["qwen3.5", "lfm3", "gemma4"])
@pytest.mark.parametrize("instruction_tokens", [48, 320])
def test_an_instruction_is_computed_once(family, name, instruction_tokens):
    engine, requests = engine_for(family(name)[0], max_batch=4), rows_after(random_ids(instruction_tokens, 99), 9)
    outcomes = generate(engine, requests)
    assert engine.load().prefilled_tokens == instruction_tokens + 9 * 21
    assert outcomes[5].choices == generate(engine_for(family(name)[0]), requests[5:6])[0].choices


@pytest.mark.parametrize("name", ["gemma4", "mistral"])
@pytest.mark.parametrize("instruction_tokens", [5, 43])
def test_later_rows_copy_the_end_of_an_instruction_from_within_a_page(family, name, instruction_tokens):
    folder, requests = family(name)[0], rows_after(random_ids(instruction_tokens, 99), 8)
    outcomes = generate(engine_for(folder, max_batch=2), requests)
    assert [outcome.usage.cached_tokens for outcome in outcomes[2:]] == [instruction_tokens] * 6
    assert outcomes[5].choices == generate(engine_for(folder), requests[5:6])[0].choices


def test_no_copy_is_made_of_a_page_that_the_same_step_fills_again(tiny_model):
    engine = engine_for(tiny_model, kv_memory=room_for(tiny_model, 100))
    first, second = rows_after(random_ids(10, 99), 2)
    generate(engine, [first])
    engine._runner.memory._next_pages.offer = lambda *_: None
    generate(engine, [{"prompt": random_ids(1, 5), "max_tokens": 126, "ignore_eos": True}])  # pushes its page out
    assert generate(engine, [first, second])[1].choices == generate(engine_for(tiny_model), [second])[0].choices


def test_a_full_batch_does_not_push_the_instructions_state_out(family):
    folder = family("qwen3.5")[0]
    engine = engine_for(folder, kv_memory=room_for(folder, 90, sequences=4))
    outcomes = generate(engine, rows_after(random_ids(64, 99), 20))
    assert [outcome.usage.cached_tokens for outcome in outcomes] == [0] + [64] * 19


@pytest.mark.parametrize(("lone_bytes", "cached_tokens"), [(2**30, [0, 64, 64]), (0, [0, 0, 64])])
def test_rows_that_come_one_at_a_time_find_the_instruction(family, monkeypatch, lone_bytes, cached_tokens):
    monkeypatch.setattr(pages, "_LONE_PROMPT_STATE_BYTES", lone_bytes)
    engine = engine_for(family("qwen3.5")[0])
    outcomes = [generate(engine, [request])[0] for request in rows_after(random_ids(64, 99), 3)]
    assert [outcome.usage.cached_tokens for outcome in outcomes] == cached_tokens


@pytest.mark.parametrize("name", ["qwen3.5", "lfm3"])
def test_labels_go_on_from_the_prompts_state(family, name):
    engine = engine_for(family(name)[0])
    generate(engine, [asking(["1234", "1256", "1257", "89"], prompt=random_ids(27))])
    assert engine.load().prefilled_tokens == 27 + 2 * len(["1", "12", "123", "125", "8"]) + len(" ")


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", ["qwen3.5-moe", "lfm3", "gemma4", "mistral", "phi3-longrope"])
def test_random_traffic_under_memory_pressure_changes_no_bit(family, monkeypatch, name, seed):
    rng, folder = random.Random(f"{name} {seed}"), family(name)[0]
    monkeypatch.setattr(slots, "_MOST_UNLIKELY_BYTES", [0, 30_000, 2**30][seed])
    settings = {"max_batch": rng.randint(2, 9), "speculate": rng.choice([0, 3])}
    engine = engine_for(folder, kv_memory=room_for(folder, 130, sequences=seed + 1), **settings)
    requests, outcomes = {}, {}
    for step in range(20_000):
        if step < 80 and rng.random() < 0.3:
            prompt = [rng.choice([5, 6])] * rng.randint(0, 60) + [rng.randrange(3, 200)] * rng.randint(1, 20)
            request = {"prompt": prompt, "max_tokens": rng.randint(1, 45), "seed": step, "n": rng.choice([1, 1, 3])}
            kinds = [request | SAMPLED, request | {"top_k": 1}, request | {"logprobs": 1, "prompt_logprobs": True}]
            requests[str(step)] = rng.choice([*kinds, asking(["1234", "125", "89"], prompt=prompt)])
            add(engine, step, interactive=rng.random() < 0.3, **requests[str(step)])
        if requests and rng.random() < 0.02 and engine.cancel(victim := rng.choice(list(requests))):
            del requests[victim]
        for event in engine.step():
            assert not isinstance(event, Failed)
            if isinstance(event, Finished):
                outcomes[event.job_id] = event.outcome
        if step > 80 and not engine.has_work:
            break
    assert outcomes.keys() == requests.keys()
    assert engine.load().kv_pages_used == 0
    unshared = engine_for(folder)
    unshared._runner.memory._cached_tokens = lambda *_: 0
    unshared._runner.memory._next_pages.offer = lambda *_: None
    for job_id, request in requests.items():
        [expected] = generate(unshared, [request])
        assert (outcomes[job_id].choices, outcomes[job_id].prompt_logprobs) == (
            expected.choices,
            expected.prompt_logprobs,
        )


def test_preemption_changes_no_bit_of_a_hybrid(family):
    folder = family("lfm3")[0]
    requests = [{"prompt": random_ids(9, row), "max_tokens": 100, **SAMPLED} for row in range(4)]
    cramped = engine_for(folder, kv_memory=room_for(folder, 110))
    assert [own.choices for own in generate(cramped, requests)] == [
        own.choices for own in generate(engine_for(folder), requests)
    ]
    assert cramped.load().preemptions > 0


def test_a_window_frees_the_pages_behind_it(tmp_path):
    write_tiny_llama(tmp_path, model_type="mistral", sliding_window=40)
    roomy, request = engine_for(tmp_path), {"prompt": random_ids(1500), "max_tokens": 300, **SAMPLED}
    engine = engine_for(tmp_path, kv_memory=21 * roomy._runner.ops.page_bytes)
    assert engine.info.context_tokens == 2048
    assert generate(engine, [request])[0].choices == generate(roomy, [request])[0].choices
    add(engine, "long", **request)
    for _ in range(100):
        engine.step()
    assert engine.load().kv_pages_used <= 4


def test_a_text_that_outgrows_longrope_is_computed_again_once(family):
    engine = engine_for(family("phi3-longrope")[0])
    generate(engine, [{"prompt": random_ids(SHORT_TOKENS - 5), "max_tokens": 20, **SAMPLED}])
    assert (engine.load().prefilled_tokens, engine.load().preemptions) == (2 * (SHORT_TOKENS - 5), 0)


def test_a_hybrid_says_what_it_cannot_do(family):
    folder = family("qwen3.5")[0]
    assert "PROMPTMILL_SPECULATE has no effect" in engine_for(folder, speculate=4).info.notices[0]
    assert "PROMPTMILL_KV_MEMORY is too small" in refusal(folder, kv_memory=room_for(folder, 1) // 2)


def test_prompts_use_the_whole_budget_until_the_work_has_long_ended(engine, monkeypatch):
    monkeypatch.setattr(slots, "_MOST_UNLIKELY_BYTES", 0)
    monkeypatch.setattr(pages, "READY_BYTES", 0)

    def cached_tokens():
        requests = ({"prompt": random_ids(100, row), "max_tokens": 40, "ignore_eos": True} for row in range(8))
        return {generate(engine, [request])[0].usage.cached_tokens for request in requests}

    assert max(cached_tokens()) < 3  # random prompts may begin alike
    engine.idle()
    assert min(cached_tokens()) == 64
    monkeypatch.setattr(pages, "GIVE_BACK_AFTER_S", 0)
    engine.idle()
    assert max(cached_tokens()) < 3


@pytest.mark.skipif(not Path("/proc/self/pagemap").exists(), reason="reads /proc")
def test_memory_that_held_states_is_given_back_for_pages(family, monkeypatch):
    monkeypatch.setattr(
        "promptmill.models.ops.cache.prefer_huge_pages", lambda memory: memory.madvise(mmap.MADV_NOHUGEPAGE)
    )
    budget = 3 * 2**20
    engine = engine_for(family("qwen3.5")[0], kv_memory=budget)

    def resident_bytes(arena):
        with Path("/proc/self/pagemap").open("rb") as file:
            file.seek(arena._slots.ctypes.data // mmap.PAGESIZE * 8)
            return sum(byte >> 7 for byte in file.read(arena._slots.nbytes // mmap.PAGESIZE * 8)[7::8]) * mmap.PAGESIZE

    cache = engine._runner.ops.cache
    generate(engine, [{"prompt": [row + 3], "max_tokens": 2} for row in range(30)])
    assert resident_bytes(cache.states) > 0.9 * budget
    engine._runner.memory._slot_for_copy = lambda *_: pages.NO_SLOT
    for row in range(20):
        generate(engine, [{"prompt": random_ids(500, row), "max_tokens": 1}])
    assert resident_bytes(cache.pages) > 0.5 * budget
    assert sum(map(resident_bytes, cache.arenas)) < 1.1 * budget
