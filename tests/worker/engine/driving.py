"""Drives an engine in this process."""

from collections import defaultdict
from datetime import datetime

from promptmill.core.engine_settings import EngineSettings
from promptmill.core.requests import JobRequest
from promptmill.worker.engine.interface import Delta, Failed, Finished, Task
from promptmill.worker.engine.loading import load_engine

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CREATED_AT = datetime(2025, 3, 4)


def engine_for(model, **settings):
    return load_engine(EngineSettings(model=str(model), **{"threads": 1, **settings}))


def task(job_id, interactive=False, **request):
    return Task(str(job_id), JobRequest.model_validate(request), request.get("seed", 0), CREATED_AT, interactive)


def add(engine, job_id, **request):
    engine.add(engine.prepare(task(job_id, **request)))


def drain(engine):
    """Each job's outcome or error, by id. It checks that what was streamed is what is stored."""
    endings, texts, logprobs = {}, defaultdict(str), defaultdict(list)
    reasonings = defaultdict(str)
    while engine.has_work:
        for event in engine.step():
            assert event.job_id not in endings
            if isinstance(event, Delta):
                assert not (event.reasoning and texts[event.job_id, event.choice])
                reasonings[event.job_id, event.choice] += event.reasoning
                texts[event.job_id, event.choice] += event.text
                logprobs[event.job_id, event.choice] += event.logprobs or []
            elif isinstance(event, Failed):
                endings[event.job_id] = event.error
            elif isinstance(event, Finished):
                endings[event.job_id] = event.outcome
                for index, choice in enumerate(event.outcome.choices):
                    assert (choice.reasoning or "") == reasonings[event.job_id, index]
                    assert choice.text == texts[event.job_id, index]
                    assert (choice.logprobs or []) == logprobs[event.job_id, index]
    assert engine.load().kv_pages_used == 0
    return endings


def generate(engine, requests):
    for job_id, request in enumerate(requests):
        add(engine, job_id, **request)
    endings = drain(engine)
    return [endings[str(job_id)] for job_id in range(len(requests))]


def answer(engine, **request):
    return generate(engine, [request])[0].choices[0]


def watch_logits(engine):
    """Returns a dict that fills with the logits that each draw saw, by (random stream, tokens generated)."""
    ops, seen = engine._runner.ops, {}
    sample = ops.sample

    def watching(logits, draws, masks):
        for row, draw in zip(logits, draws, strict=True):
            seen[int(draw["stream"]), int(draw["counter"])] = row.copy()
        sample(logits, draws, masks)

    ops.sample = watching
    return seen
