"""A split model gives the unsplit model's tokens and log-probabilities, bit for bit."""

import random

import pytest

from promptmill.models.architectures import registry, sam2
from promptmill.models.architectures.base import Transformer
from promptmill.models.errors import ModelError
from promptmill.worker.engine.interface import Failed, Finished, Started
from promptmill.worker.engine.loading import open_model
from promptmill.worker.stages.stage import Stage
from tests.models.running import FIXTURES, random_ids
from tests.worker.engine.driving import add, engine_for, generate
from tests.worker.stages.threads import pipeline, settings_for

FAMILY_NAMES = ["llama3", "mistral", "qwen2", "qwen3", "smollm3", "gemma3", "gpt2-rescaled"]
FAMILY_NAMES += ["granite", "granite-moe", "granite4-moe", "qwen3-moe", "gemma4-moe", "phi3-longrope", "ministral3"]
FAMILY_NAMES += ["gemma4-unified"]
ARCHITECTURES = [*FAMILY_NAMES, "gemma3-with-vision", "codva2", "sam2"]
THIRDS = ("1/3", "2/3", "3/3")
SAMPLED = {"max_tokens": 12, "temperature": 1, "logprobs": 5, "ignore_eos": True}
REQUESTS = [{"prompt": random_ids(length, length), "seed": length, **SAMPLED} for length in (75, 1, 201, 22, 13)]


@pytest.fixture(scope="module")
def folders(family, tmp_path_factory):
    import transformers

    from tests.models.families import FAMILIES, sized, write_model

    vision = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = transformers.Gemma3Config(
        text_config=sized("gemma3_text", **FAMILIES["gemma3"][1]),
        vision_config={**vision, "image_size": 16, "patch_size": 8},
        mm_tokens_per_image=4,
    )
    write_model(with_vision := tmp_path_factory.mktemp("vision"), config)
    others = {"gemma3-with-vision": with_vision, "codva2": FIXTURES / "codva2", "sam2": FIXTURES / "sam2"}
    return {name: family(name)[0] for name in FAMILY_NAMES} | others


def answers(outcomes):
    return [(outcome.choices, outcome.prompt_logprobs) for outcome in outcomes]


def test_these_are_all_the_built_in_transformers_that_can_be_split(folders):
    kinds = (*registry._BY_MODEL_TYPE.values(), sam2.Sam2)
    built_in = {kind.__name__ for kind in kinds if issubclass(kind, Transformer) and not kind.why_not_in_stages}
    assert {type(open_model(settings_for(folders[name]))[0]).__name__ for name in ARCHITECTURES} == built_in


@pytest.mark.parametrize(
    ("name", "reason"), [("lfm2", "recurrent"), ("qwen3.5", "recurrent"), ("gemma4", "earlier layers")]
)
def test_the_others_are_refused_with_the_reason(family, name, reason):
    with pytest.raises(ModelError, match=f"cannot be split into stages: .*{reason}"):
        Stage(settings_for(family(name)[0]), "2/2")


@pytest.mark.parametrize("precision", ["int8", "int4", "bf16"])
@pytest.mark.parametrize("name", ARCHITECTURES)
def test_every_architecture(folders, name, precision):
    with pipeline(folders[name], precision=precision) as engine:
        split = generate(engine, REQUESTS)
    assert answers(split) == answers(generate(engine_for(folders[name], precision=precision), REQUESTS))


def test_fp32_is_close(deep_model):
    requests = [request | {"temperature": 0} for request in REQUESTS]
    with pipeline(deep_model, THIRDS, precision="fp32") as engine:
        split = generate(engine, requests)
    whole = generate(engine_for(deep_model, precision="fp32"), requests)
    ours, theirs = ([entry["logprob"] for row in rows for entry in row.choices[0].logprobs] for rows in (split, whole))
    assert ours == pytest.approx(theirs, abs=1e-3)


def test_every_kind_of_sampling_reaches_the_last_stage(deep_model):
    schema = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}
    kinds = [
        {"temperature": 0},
        {"temperature": 0.7, "top_k": 9, "top_p": 0.8, "min_p": 0.05, "n": 3},
        {"repetition_penalty": 1.3, "presence_penalty": 0.4, "frequency_penalty": 0.7},
        {"logit_bias": {"40": 3.5, "41": -100}},
        {"min_tokens": 9, "logit_bias": {"2": 50}},
        {"prompt": random_ids(600), "prompt_logprobs": True},
        {"prompt": random_ids(900, seed=1)},
        {"response_format": {"type": "json_schema", "json_schema": {"name": "person", "schema": schema}}},
    ]
    requests = [{"prompt": "hello", "max_tokens": 30, "logprobs": 2, "seed": 2**62} | kind for kind in kinds]
    with pipeline(deep_model, ("0", "1-3", "4")) as engine:
        split = generate(engine, requests)
    assert answers(split) == answers(generate(engine_for(deep_model), requests))


def test_rows_are_spread_over_steps_in_flight(deep_model):
    with pipeline(deep_model, THIRDS, max_batch=12) as engine:
        for row in range(30):
            add(engine, row, prompt=[10 + row], max_tokens=20, ignore_eos=True)
        for _ in range(10):
            engine.step()
        assert [len(chunks) for chunks in engine._in_flight] == [4, 4]  # and the one that has just finished
        assert engine.load().running == 12


@pytest.mark.parametrize("seed", range(6))
def test_cancelling_preempting_and_drafting_in_flight_changes_no_row(deep_model, seed):
    rng = random.Random(seed)
    layer_page_bytes = engine_for(deep_model)._runner.ops.page_bytes // 5
    cramped = {"kv_memory": rng.randint(7, 14) * 2 * layer_page_bytes}  # only on the stages, which the head must heed
    requests, outcomes, started = {}, {}, []
    with pipeline(deep_model, ("0", "1-2", "3-4"), cramped, max_batch=(1, 5, 9)[seed % 3], speculate=3) as engine:
        for step in range(20_000):
            if step < 120 and rng.random() < 0.3:
                prompt = [rng.choice([5, 6])] * rng.randint(0, 50) + [rng.randrange(3, 200)] * rng.randint(1, 20)
                request = {"prompt": prompt, "max_tokens": rng.randint(1, 40), "seed": step, "n": rng.choice([1, 3])}
                requests[str(step)] = request | rng.choice([{}, {"top_k": 1}, {"logprobs": 1, "prompt_logprobs": True}])
                add(engine, step, interactive=rng.random() < 0.3, **requests[str(step)])
            running = [job_id for job_id in started if job_id in requests and job_id not in outcomes]
            if running and step % 40 == 39:
                victim = rng.choice(running)
                assert engine.cancel(victim)
                del requests[victim]
            for event in engine.step():
                assert not isinstance(event, Failed)
                assert event.job_id in requests
                if isinstance(event, Started):
                    started.append(event.job_id)
                elif isinstance(event, Finished):
                    outcomes[event.job_id] = event.outcome
            if step > 120 and not engine.has_work:
                break
        assert engine.load().kv_pages_used == 0
        assert engine.load().preemptions or engine.info.max_batch == 1
    assert sum(outcome.usage.draft_tokens_proposed for outcome in outcomes.values())
    expected = generate(engine_for(deep_model), list(requests.values()))
    assert answers(outcomes[job_id] for job_id in requests) == answers(expected)
