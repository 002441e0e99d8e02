import random
from dataclasses import fields
from itertools import pairwise

import pytest
from openai.types.responses import ResponseStreamEvent
from pydantic import TypeAdapter

from promptmill.core.live_text import Token
from promptmill.core.outcomes import Choice, TextOutcome, stored_outcome
from promptmill.core.records import Job
from promptmill.wire.responses.events import ResponseEvents

EVENTS = TypeAdapter(list[ResponseStreamEvent])


def made_up_job(rng):
    def text():
        return "".join(rng.choices(["a", "word", " ", "\n", "語" * 9, '"'], k=rng.choice([0, 1, 30])))

    functions = [{"name": "f", "arguments": f"{{{text()}}}"} for _ in range(rng.randrange(3))]
    calls = [{"id": f"call_{n}", "type": "function", "function": function} for n, function in enumerate(functions)]
    choice = Choice(text(), [1], rng.choice(["stop", "length"]), reasoning=text(), tool_calls=calls)
    known = {"id": "job_1", "model": "m", "state": "completed", "created_at": 1, "finished_at": 2, "request": {}}
    return Job(
        **dict.fromkeys(field.name for field in fields(Job))
        | known
        | {"outcome": stored_outcome(TextOutcome([choice]))}
    )


def events_of(job, cut):
    choice, maker = vars(job.choices[0]), ResponseEvents(job, {"background": True})
    tokens = [Token(0, "", None, "", piece) for piece in cut(choice["reasoning"])]
    tokens += [Token(0, piece, None, "", "") for piece in cut(choice["text"])]
    for index, call in enumerate(choice["tool_calls"]):
        deltas = [{"index": index, "function": {"arguments": piece}} for piece in cut(call["function"]["arguments"])]
        deltas[0] |= {"id": call["id"], "function": deltas[0]["function"] | {"name": "f"}}
        tokens += [Token(0, "", None, "", "", [delta]) for delta in deltas]
    return [*maker.begin(), *(event for token in tokens for event in maker.add(token)), *maker.end(job)]


@pytest.mark.parametrize("seed", range(40))
def test_events_depend_on_the_text_alone_and_add_up_to_the_response(seed):
    job = made_up_job(rng := random.Random(seed))

    def anywhere(text):
        cuts = sorted(rng.choices(range(len(text) + 1), k=len(text) // 3))
        return [text[start:end] for start, end in pairwise([0, *cuts, len(text)])]

    events = events_of(job, anywhere)
    assert events == events_of(job, lambda text: [text])
    assert [event.sequence_number for event in EVENTS.validate_python(events)] == list(range(len(events)))
    output = events[-1]["response"]["output"]
    assert [event["item"] for event in events if event["type"] == "response.output_item.done"] == output
    for item in output:
        deltas = [event["delta"] for event in events if "delta" in event and event["item_id"] == item["id"]]
        assert "".join(deltas) == (item["arguments"] if "arguments" in item else item["content"][0]["text"])
