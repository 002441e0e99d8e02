"""A hosted engine in this process."""

from datetime import datetime

from promptmill.core.requests import read_request
from promptmill.core.settings import Settings
from promptmill.worker.engine.hosted.engine import HostedEngine
from promptmill.worker.engine.interface import Failed, Started, Task


def engine_for(url, model="m", allowance=None, **settings):
    chosen = Settings(provider=f"judge={url}", model=f"judge:{model}", **settings)
    return HostedEngine(chosen.providers["judge"], chosen, allowance)


def add(engine, name, request):
    request = {"prompt": request, "as_user_turn": True} if isinstance(request, str) else request
    engine.add(engine.prepare(Task(str(name), read_request(request), 7, datetime(2026, 1, 1))))


def run(engine, *requests):
    """The outcome or the error of each."""
    for number, request in enumerate(requests):
        add(engine, number, request)
    started, ended = [], {}
    while engine.has_work:
        for event in engine.step():
            if isinstance(event, Started):
                started.append(event.job_id)
            else:
                assert started.count(event.job_id) == 1 and int(event.job_id) not in ended
                ended[int(event.job_id)] = event.error if isinstance(event, Failed) else event.outcome
    return [ended[number] for number in range(len(requests))]


def chat(text="hi", **fields):
    return {"messages": [{"role": "user", "content": text}], **fields}


def decision(text, *labels):
    return chat(text, questions=[{"labels": list(labels)}])
