"""Tool calls from a real service: streamed, and in datasets and recipes."""

import json

import pytest

from tests.api.helpers import openai_client
from tests.harness.commands import read_lines

FUNCTION = {"name": "pick", "parameters": {"type": "object", "properties": {"n": {"enum": [1]}}, "required": ["n"]}}
TOOLS = [{"type": "function", "function": FUNCTION}]
NAMED = {"type": "function", "function": {"name": "pick"}}
CALLED = [{"name": "pick", "arguments": '{"n": 1}'}]
ROWS = [{"prompt": "Mend it", "tools": "hammer"}]


@pytest.fixture
def run(offline, write, folder, service):
    def ran(*flags):
        offline("run", write(ROWS), "-o", "out.jsonl", "--max-tokens", 90, "--server", service.url, *flags)
        [row] = read_lines(folder / "out.jsonl")
        return row

    return ran


def test_a_stream_joins_to_the_same_call(service):
    create = openai_client(service).chat.completions.create
    asked = {"model": service.model, "messages": [{"role": "user", "content": "Hi"}], "seed": 1, "max_tokens": 90}
    [call] = create(**asked, tools=TOOLS, tool_choice=NAMED).choices[0].message.tool_calls
    chunks = [chunk.choices[0] for chunk in create(**asked, tools=TOOLS, tool_choice=NAMED, stream=True)]
    deltas = [delta for chunk in chunks for delta in chunk.delta.tool_calls or ()]
    assert (deltas[0].id, deltas[0].function.name, chunks[-1].finish_reason) == (call.id, "pick", "tool_calls")
    assert "".join(delta.function.arguments for delta in deltas) == call.function.arguments == '{"n": 1}'


def test_a_dataset_has_the_calls_and_keeps_a_column_named_tools(run, folder):
    (folder / "tools.json").write_text(json.dumps([FUNCTION]))
    flags = ("--tools", "tools.json", "--tool-choice", "pick", "--must-match", "pick")
    row, chat = run(*flags), run(*flags, "--format", "chat")
    assert (row["tools"], [call["function"] for call in row["tool_calls"]]) == ("hammer", CALLED)
    assert (chat["tools"], chat["messages"][-1]["tool_calls"]) == (TOOLS, row["tool_calls"])


def test_a_recipe_s_conversations_have_the_calls(run, folder):
    step = {"generate": {"into": "answer", "prompt": "{{ prompt }}", "tools": TOOLS, "tool_choice": NAMED}}
    output = {"messages": [{"user": "{{ prompt }}"}, {"assistant": "{{ answer }}"}]}
    (folder / "recipe.yaml").write_text(json.dumps({"steps": [step], "output": output}))
    chat = run("--recipe", "recipe.yaml", "--format", "chat")
    assert (chat["tools"], [call["function"] for call in chat["messages"][-1]["tool_calls"]]) == (TOOLS, CALLED)
