"""Requests as the openai package's types describe them."""

from types import SimpleNamespace

from openai.types.responses import FunctionTool, ResponseFunctionToolCall

from promptmill.core.outcomes import Choice
from promptmill.wire.responses.request import ResponseRequest, conversation


def test_instructions_and_a_developer_message_are_one_turn_and_only_the_message_is_inherited():
    turns = [{"role": "developer", "content": "Use French."}, {"role": "user", "content": "Hi"}]
    body = ResponseRequest.parse({"instructions": "Be brief.", "input": turns})
    request = body.to_job({}).model_dump(exclude_none=True)
    assert request["messages"] == [{"role": "system", "content": "Be brief.\n\nUse French."}, turns[1]]

    job = SimpleNamespace(request=request, choices=[Choice("Salut", [], "stop", None, False)])
    later = ResponseRequest.parse({"instructions": "Be kind.", "input": "More"})
    messages = later.to_job({}, conversation(job, body.reply_fields())).messages
    assert [message.content for message in messages] == ["Be kind.\n\nUse French.", "Hi", "Salut", "More"]


def test_fields_that_ask_for_nothing_change_nothing():
    tool = {"type": "function", "name": "now", "parameters": {}}
    call = {"type": "function_call", "name": "now", "call_id": "a", "arguments": "{}"}
    result = {"type": "function_call_output", "call_id": "a", "output": "9"}
    plain = ResponseRequest.parse({"tools": [tool], "input": [call, result]}).to_job({})

    idle, direct = {"async": False}, {"caller": {"type": "direct"}}
    extras = {"defer_loading": False, "allowed_callers": ["direct"], "output_schema": {"type": "string"}}
    objects = FunctionTool(**tool, **idle, **extras), ResponseFunctionToolCall(**call, **idle, **direct)
    for by_alias in (True, False):
        full_tool, full_call = (own.model_dump(by_alias=by_alias) for own in objects)
        request = {"tools": [full_tool], "input": [full_call, result | direct], "reasoning": {"mode": "standard"}}
        assert ResponseRequest.parse(request | {"storage_routing": {"routing_key": "k"}}).to_job({}) == plain
