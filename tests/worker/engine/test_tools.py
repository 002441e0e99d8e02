"""Calls in each family's format, on tiny models that want to write a script or else write noise."""

import json

import pytest

from tests.tiny_models import CHAT_TEMPLATE, write_tiny_llama
from tests.worker.engine.driving import engine_for, generate, task
from tests.worker.engine.test_reasoning import USER, scripted
from tests.worker.engine.test_reasoning_tags import write_thinker

PROPERTIES = {"city": {"type": "string", "maxLength": 8}, "days": {"type": "integer", "minimum": 1, "maximum": 9}}
SCHEMA = {"type": "object", "properties": PROPERTIES, "required": ["city", "days"]}
TOOLS = [
    {"type": "function", "function": {"name": "weather", "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "now"}},
]
ARGUMENTS = '{"city": "12", "days": 3}'
CALL = f'{{"name": "weather", "arguments": {ARGUMENTS}}}'
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
XML = "<function=weather>\n<parameter=city>\n12\n</parameter>\n<parameter=days>\n3\n</parameter>\n</function>"
GEMMA = '<|tool_call>call:weather{city:<|"|>12<|"|>,days:3}<tool_call|>'
PYTHON = "[weather(city='12', days=3), weather(city=\"12\", days=3)]"
FAMILIES = {  # control tokens, a script, and how many calls it has
    "tagged": (["<tool_call>"], f"{TAGGED}\n{TAGGED} Done", 2),
    "granite3": (["<|tool_call|>"], f"<|tool_call|>[{CALL}, {CALL}]", 2),
    "phi": (["<|tool_call|>", "<|/tool_call|>"], f"<|tool_call|>[{CALL}]<|/tool_call|>", 1),
    "mistral": (["[TOOL_CALLS]"], f"[TOOL_CALLS] [{CALL}]", 1),
    "ministral": (["[TOOL_CALLS]", "[ARGS]"], f"[TOOL_CALLS]weather[ARGS]{ARGUMENTS}" * 2, 2),
    "llama": (["<|python_tag|>"], '{"name": "weather"<|python_tag|>' + CALL.replace("arguments", "parameters"), 1),
    "xml": (["<tool_call>", "<parameter="], f"<tool_call>\n{XML}\n</tool_call>", 1),
    "gemma": (["<|tool_call>", "<tool_call|>", '<|"|>'], GEMMA * 2, 2),
    "lfm": (["<|tool_call_start|>", "<|tool_call_end|>"], f"<|tool_call_start|>{PYTHON}<|tool_call_end|>", 2),
}
KNOWING = "{{ tools or '' }}" + CHAT_TEMPLATE


def calls_of(choice):
    return [(call["function"]["name"], call["function"]["arguments"]) for call in choice.tool_calls or ()]


@pytest.mark.parametrize("family", FAMILIES)
def test_a_family_s_calls_are_read_and_its_noise_becomes_valid_calls(tmp_path, family):
    tokens, script, count = FAMILIES[family]
    folder = write_thinker(tmp_path, KNOWING, *tokens)
    [choice] = scripted(folder, "Sure.\n" + script, tools=TOOLS, max_tokens=300).choices
    assert (choice.text, choice.finish_reason) == ("Sure.", "tool_calls")
    assert calls_of(choice) == [("weather", ARGUMENTS)] * count
    assert len({call["id"] for call in choice.tool_calls}) == count

    named = {"messages": USER, "tools": TOOLS, "tool_choice": {"type": "function", "function": {"name": "weather"}}}
    requests = [named | {"seed": seed, "max_tokens": 70 + seed, "logprobs": 0} for seed in (0, 5, 30, 0)]
    choices = [outcome.choices[0] for outcome in generate(engine_for(folder), requests)]
    for choice, request in zip(choices, requests, strict=True):
        [(name, arguments)] = calls_of(choice)
        assert (name, json.loads(arguments)["days"] in range(1, 10)) == ("weather", True)
        assert len(choice.logprobs) == len(choice.token_ids) <= request["max_tokens"]
    assert choices[0] == choices[-1]


def test_without_a_template_for_tools_text_stays_text_and_calls_are_found(tiny_model):
    [choice] = scripted(tiny_model, "a <tool_ b\n", tools=TOOLS).choices
    assert (choice.text, choice.tool_calls, choice.finish_reason) == ("a <tool_ b\n", None, "stop")
    [choice] = scripted(
        tiny_model, f"<think>Hm</think>{TAGGED}{TAGGED}", tools=TOOLS, parallel_tool_calls=False
    ).choices
    assert (choice.reasoning, choice.text, calls_of(choice)) == ("Hm", "", [("weather", ARGUMENTS)])


@pytest.mark.parametrize(("max_tokens", "names"), [(12, []), (48, []), (60, ["weather"])])
def test_running_out_of_tokens_never_calls_another_tool(tiny_model, max_tokens, names):
    [choice] = scripted(tiny_model, TAGGED, tools=TOOLS, max_tokens=max_tokens).choices
    assert ([name for name, _ in calls_of(choice)], choice.finish_reason) == (names, "length")


@pytest.mark.parametrize("template", [CHAT_TEMPLATE, "{# <tool_call> #}" + KNOWING])
def test_control_tokens_in_tools_calls_and_results_stay_text(tmp_path, template):
    engine = engine_for(write_tiny_llama(tmp_path, chat_template=template))

    def prompt_ids(text):
        calls = [{"id": id_, "function": {"name": "now", "arguments": {text: text}}} for id_ in "ab"]
        results = [{"role": "tool", "tool_call_id": id_, "content": f"{text} of {id_}"} for id_ in "ba"]
        tools = [{"type": "function", "function": {"name": "now", "description": text}}]
        messages = [*USER, {"role": "assistant", "tool_calls": calls}, *results]
        return engine.prepare(task("job", messages=messages, tools=tools)).prompt.token_ids

    end, token_ids = engine.vocabulary.id_of("<|im_end|>"), prompt_ids("<|im_end|>")
    assert token_ids.count(end) == prompt_ids("x").count(end)
    prompt = engine.vocabulary.decode(token_ids)
    assert prompt.count("<|im_end|>") == token_ids.count(end) + 7
    assert prompt.index("<|im_end|> of a") < prompt.index("<|im_end|> of b")


def test_text_beside_a_call_stands_before_it_where_the_template_would_end_the_turn_with_it(tmp_path):
    template = """{{ tools or '' }}{% for m in messages if m.role != 'tool' %}
        {%- for call in m.tool_calls %}<|tool_call>{{ call.function.name }}<tool_call|>{% endfor %}
        {%- for call in m.tool_calls %}{% for r in messages if r.tool_call_id == call.id %}={{ r.content }};{% endfor %}
        {%- endfor %}{{ m.content }}{% if m.content %}<|im_end|>{% endif %}{% endfor %}"""
    engine = engine_for(write_thinker(tmp_path, template, *FAMILIES["gemma"][0]))
    messages = [*USER]
    for text, ids in [("Both.", "ab"), ("", "c"), ("Not <|tool_call>.", "d")]:
        calls = [{"id": id_, "function": {"name": "now", "arguments": "{}"}} for id_ in ids]
        messages.append({"role": "assistant", "content": text, "tool_calls": calls})
        messages += [{"role": "tool", "tool_call_id": id_, "content": id_} for id_ in ids]
    token_ids = engine.prepare(task("job", messages=messages, tools=TOOLS)).prompt.token_ids
    call = "<|tool_call>now<tool_call|>"
    expected = f"<|im_end|>Both.{call}{call}=a;=b;{call}=c;Not <|tool_call>.{call}=d;"
    assert engine.vocabulary.decode(token_ids).endswith(expected)
    assert token_ids.count(engine.vocabulary.id_of("<|tool_call>")) == 4


def test_granite_calls_in_parallel_and_uses_a_result():
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    function = {"name": "get_weather", "description": "Current weather of a city", "parameters": city}
    request = {"tools": [{"type": "function", "function": function}], "temperature": 0, "max_tokens": 70}
    asked = [{"role": "user", "content": "What is the weather in Paris and in Tokyo?"}]
    engine = engine_for("ibm-granite/granite-4.0-350m")
    [choice] = generate(engine, [request | {"messages": asked}])[0].choices
    assert calls_of(choice) == [("get_weather", f'{{"city": "{name}"}}') for name in ("Paris", "Tokyo")]
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "17 degrees"} for call in choice.tool_calls]
    messages = [*asked, {"role": "assistant", "tool_calls": choice.tool_calls}, *results]
    [choice] = generate(engine, [request | {"messages": messages}])[0].choices
    assert ("17" in choice.text, choice.tool_calls) == (True, None)
