"""/v1/responses, through the official client with its types checked."""

import json
from contextlib import closing
from itertools import islice

import openai
import pytest
from openai.types.responses import Response
from sqlalchemy import select

from promptmill.ledger.tables import in_state, jobs
from tests.api.helpers import HELD, batch_file, error_of, openai_client, run_batch
from tests.harness.client import read_events
from tests.harness.service import Service
from tests.harness.waiting import wait_until
from tests.tiny_models import write_tiny_thinker

SEEDED = {"seed": 1, "ignore_eos": True}
ASKED = {"input": "Hello", "max_output_tokens": 24}
SCHEMA = {
    "type": "object",
    "properties": {"on": {"type": "boolean"}},
    "required": ["on"],
    "additionalProperties": False,
}
TOOL = {"type": "function", "name": "switch", "parameters": SCHEMA}


def job_of(service, response_id):
    return service.http.get(f"/v1/jobs/{response_id.replace('resp_', 'job_')}")


def replay(service, response_id, **query):
    with service.http.stream("GET", f"/v1/responses/{response_id}", params={"stream": True, **query}) as reply:
        return [event.data for event in read_events(reply.raise_for_status())]


def test_a_response_is_the_chat_completion_and_lasts_until_it_is_deleted(on_both):
    with openai_client(on_both) as client:
        made = client.responses.create(
            instructions="Be brief.", metadata={"k": "v"}, top_logprobs=2, **ASKED, extra_body=SEEDED
        )
        messages = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hello"}]
        chat = on_both.post("/v1/chat/completions", messages=messages, max_tokens=24, **SEEDED)
        assert made.output_text == chat["choices"][0]["message"]["content"]
        assert (made.status, made.incomplete_details.reason) == ("incomplete", "max_output_tokens")
        assert (made.usage.total_tokens, made.metadata) == (chat["usage"]["total_tokens"], {"k": "v"})
        assert [len(entry.top_logprobs) for entry in made.output[0].content[0].logprobs] == [2] * 24
        assert client.responses.retrieve(made.id) == made
        client.responses.delete(made.id)
    assert job_of(on_both, made.id).status_code == 404
    for gone in (made.id, chat["id"].replace("chatcmpl-", "resp_"), "resp_%00"):
        assert error_of(on_both.http.get(f"/v1/responses/{gone}"), 404)["code"] == "response_not_found"


def test_a_format_binds_the_answer(client):
    text = {"format": {"type": "json_schema", "name": "state", "schema": SCHEMA}}
    with client.responses.stream(input="Hello", model=None, text=text, extra_body={"seed": 1}) as stream:
        made = stream.get_final_response()
    assert json.loads(made.output_text).keys() == {"on"}
    assert (made.status, made.text.format.schema_) == ("completed", SCHEMA)


def test_a_chain_inherits_turns_but_not_instructions_and_equals_sending_the_items(on_sqlite, client):
    first = client.responses.create(instructions="Old.", **ASKED, extra_body={"regex": "[a-z]{5}"})
    second = client.responses.create(previous_response_id=first.id, instructions="New.", **ASKED, extra_body=SEEDED)
    hello = {"role": "user", "content": "Hello"}
    items = [hello, *first.output, {"role": "user", "content": [{"type": "input_text", "text": "Hello"}]}]
    by_items = client.responses.create(instructions="New.", **ASKED | {"input": items}, extra_body=SEEDED)
    turns = [{"role": "system", "content": "New."}, hello, {"role": "assistant", "content": first.output_text}, hello]
    assert [job_of(on_sqlite, made.id).json()["request"]["messages"] for made in (second, by_items)] == [turns] * 2
    client.responses.delete(first.id)
    third = client.responses.create(previous_response_id=second.id, **ASKED)
    assert job_of(on_sqlite, third.id).json()["request"]["messages"][:3] == turns[1:]
    with pytest.raises(openai.NotFoundError, match=first.id):
        client.responses.create(previous_response_id=first.id, **ASKED)


def test_a_call_is_an_item_whose_output_goes_back_to_the_model(on_sqlite, client):
    named = {"tools": [TOOL], "tool_choice": {"type": "function", "name": "switch"}, "parallel_tool_calls": False}
    events = list(client.responses.create(input="Hello", **named, stream=True, extra_body={"seed": 1}))
    (call,) = (first := events[-1].response).output
    assert (call.name, json.loads(call.arguments).keys(), first.status) == ("switch", {"on"}, "completed")
    assert [event.to_dict() for event in events] == replay(on_sqlite, first.id)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "done"}
    second = client.responses.create(previous_response_id=first.id, input=[result], max_output_tokens=1)
    items = [{"role": "user", "content": "Hello"}, call, result]
    by_items = client.responses.create(input=items, max_output_tokens=1)
    messages, same = (job_of(on_sqlite, made.id).json()["request"]["messages"] for made in (second, by_items))
    assert messages == same
    assert messages[1]["tool_calls"][0]["id"] == messages[2]["tool_call_id"] == call.call_id


@pytest.mark.parametrize("stream", [False, True])
def test_without_store_the_job_is_deleted(on_sqlite, stream):
    reply = on_sqlite.http.post("/v1/responses", json=ASKED | {"store": False, "stream": stream})
    assert '"output_text"' in reply.text
    wait_until(lambda: job_of(on_sqlite, reply.headers["x-request-id"]).status_code == 404, "the deletion")


def test_a_waiting_response_can_be_cancelled_but_not_continued(on_sqlite, client):
    made = client.responses.create(model=HELD, background=True, **ASKED)
    assert (made.status, made.output) == ("queued", [])
    reply = on_sqlite.http.post("/v1/responses", json=ASKED | {"previous_response_id": made.id})
    assert "queued" in error_of(reply, 400)["message"]
    assert client.responses.cancel(made.id).status == "cancelled"
    assert replay(on_sqlite, made.id)[-1]["response"]["status"] == "cancelled"


def test_a_failure_is_a_400_or_in_the_background_a_failed_response(on_sqlite, client):
    for stream in (False, True):
        error = error_of(on_sqlite.http.post("/v1/responses", json={"input": "a" * 3000, "stream": stream}), 400)
        assert (error["code"], error["param"]) == ("context_length_exceeded", "input")
    *_, last = client.responses.create(input="a" * 3000, background=True, stream=True)
    assert (last.type, last.response.error.type) == ("response.failed", "context_length_exceeded")
    assert [event["sequence_number"] for event in replay(on_sqlite, last.response.id, starting_after=50)] == [51]


def test_a_background_stream_resumes_with_the_same_events_after_the_service_is_killed(tmp_path, brake):
    model = write_tiny_thinker(tmp_path / "thinker", "opened")
    asked = {"input": "Hello", "max_output_tokens": 1900, "reasoning": {"effort": "minimal"}, **SEEDED}
    brake.apply()
    with closing(Service(tmp_path, model=model)) as service:
        with service.http.stream("POST", "/v1/responses", json=asked | {"background": True, "stream": True}) as reply:
            before = [event.data for event in islice(read_events(reply), 8)]
        service.process.kill()
        with service.database.read() as connection:
            assert connection.scalar(select(jobs.c.id).where(in_state("running")))
    brake.release()
    response_id = before[0]["response"]["id"]
    with closing(Service(tmp_path, model=model, wait_for_workers=False)) as service:
        after = replay(service, response_id, starting_after=before[-1]["sequence_number"])
        assert before + after == replay(service, response_id)
    made = Response.model_validate(after[-1]["response"])
    assert [item.type for item in made.output] == ["reasoning", "message"]
    deltas = [event["delta"] for event in before + after if "delta" in event]
    assert "".join(deltas) == made.output[0].content[0].text + made.output_text


def test_it_is_a_batchs_endpoint(on_sqlite):
    bodies = [ASKED | SEEDED | {"metadata": {"k": "v"}}, ASKED | {"previous_response_id": "resp_1"}]
    batch = run_batch(on_sqlite, batch_file(bodies, "/v1/responses"), endpoint="/v1/responses")
    (answered,), (refused,) = (on_sqlite.file_lines(batch[name]) for name in ("output_file_id", "error_file_id"))
    made = Response.model_validate(answered["response"]["body"])
    alone = Response.model_validate(on_sqlite.post("/v1/responses", **bodies[0]))
    assert (made.output_text, made.metadata) == (alone.output_text, {"k": "v"})
    assert refused["response"]["body"]["error"]["param"] == "previous_response_id"


@pytest.mark.parametrize(
    ("changes", "param", "said"),
    [
        ({"tools": [TOOL, {"type": "web_search"}]}, "tools[1].type", "web_search"),
        ({"tool_choice": {"type": "file_search"}}, "tool_choice.type", "file_search"),
        ({"tools": [TOOL | {"name": "a b"}]}, "tools[0].name", "a b"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0].type",
            "input_image",
        ),
        ({"input": [{"type": "item_reference", "id": "x"}]}, "input[0].type", "item_reference"),
        ({"input": [{"type": "function_call_output", "output": ""}]}, "input[0].call_id", "required"),
        ({"input": [{"role": "robot", "content": ""}]}, "input[0].role", "robot"),
        ({"input": []}, "input", "`input`"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema", "needs a `schema`"),
        ({"text": {"verbosity": "low"}}, "text.verbosity", "verbosity"),
        ({"response_format": {"type": "json_object"}}, "response_format", "`text.format`"),
        ({"conversation": "conv_1"}, "conversation", "previous_response_id"),
        ({"truncation": "auto"}, "truncation", "Dropping early turns"),
        ({"tools": [TOOL | {"defer_loading": True}]}, "tools[0].defer_loading", "Searching for tools"),
        ({"background": True, "store": False}, "store", "background"),
        ({"n": 2}, "n", "one answer"),
    ],
)
def test_a_refusal_names_the_cause_and_place(limited, changes, param, said):
    error = error_of(limited.http.post("/v1/responses", json=ASKED | changes), 400)
    assert error["param"] == param
    assert said in error["message"]


def test_a_chain_is_held_to_the_size_of_a_request(start_service):
    service = start_service(max_body_size=1500)
    asked = {"input": "a" * 800, "max_output_tokens": 1}
    first = service.post("/v1/responses", **asked)
    error = error_of(service.http.post("/v1/responses", json=asked | {"previous_response_id": first["id"]}), 400)
    assert (error["code"], error["param"]) == ("limit_exceeded", "previous_response_id")
