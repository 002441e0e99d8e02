"""Fine-tuning data, in the layouts that it is published in."""

import json

import pyarrow as pa
import pytest

from promptmill.pipeline.conversations import as_tools
from promptmill.pipeline.templates.columns import RowError
from tests.files.samples import TOOLS

TURNS = [("user", "Hi"), ("assistant", "Hello"), ("user", "Name a bird.")]
SHAREGPT = {"user": "human", "assistant": "gpt"}
MESSAGES = [{"role": role, "content": text} for role, text in TURNS]
LAYOUTS = {
    "sharegpt": {"conversations": [{"from": SHAREGPT[role], "value": text, "weight": 0} for role, text in TURNS]},
    "sharegpt-as-messages": {"messages": [{"from": SHAREGPT[role], "value": text} for role, text in TURNS]},
    "wildchat": {"conversation": [message | {"language": "English", "toxic": False} for message in MESSAGES]},
    "parts": {"messages": [{"role": role, "content": [{"type": "text", "text": text}]} for role, text in TURNS]},
    "from-parquet": {"messages": [message | {"tool_calls": None} for message in MESSAGES]},
    "alpaca": {"instruction": "Name a bird.", "input": "", "output": "Owl", "history": [["Hi", "Hello"]]},
}


def turns(request):
    return [(message.role, message.content) for message in request.messages]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_the_same_conversation(plan, layout):
    assert turns(plan([LAYOUTS[layout]])[0]) == TURNS


CALL = {"name": "fare", "arguments": {"zone": 2}}


@pytest.mark.parametrize(
    ("call", "result"),
    [
        ({"from": "function_call", "value": json.dumps(CALL)}, {"from": "observation", "value": '{"coins": 4}'}),
        ({"from": "function_call", "value": json.dumps([CALL])}, {"from": "observation", "value": {"coins": 4}}),
        (
            {"role": "assistant", "content": None, "function_call": CALL | {"arguments": '{"zone": 2}'}},
            {"role": "function", "name": "fare", "content": '{"coins": 4}'},
        ),
        ({"role": "assistant", "tool_calls": json.dumps([CALL])}, {"role": "tool", "content": '{"coins": 4}'}),
    ],
)
def test_each_layout_gives_the_same_call_and_result(plan, call, result):
    (request,) = plan([{"conversations": [MESSAGES[0], call, result]}])
    assert turns(request) == [TURNS[0], ("assistant", ""), ("tool", '{"coins": 4}')]
    assert [(each.function.name, each.function.arguments) for each in request.messages[1].tool_calls] == [
        ("fare", '{"zone": 2}')
    ]


def test_a_call_that_is_not_json_is_a_bad_line(errors):
    assert "calls are" in errors([{"conversations": [{"from": "function_call", "value": "fare(2)"}]}])[0]


@pytest.mark.parametrize(
    "cell",
    [
        TOOLS,
        json.dumps(TOOLS),
        list(map(json.dumps, TOOLS)),
        json.dumps([tool["function"] for tool in TOOLS]),
        [{"type": "function"} | tool["function"] for tool in TOOLS],
        [{"name": tool["function"]["name"], "input_schema": tool["function"]["parameters"]} for tool in TOOLS],
        pa.array(TOOLS).to_pylist(),
    ],
)
def test_tools_are_read_however_they_were_saved(cell):
    assert as_tools(cell) == TOOLS


def test_a_cell_of_tools_may_be_blank_but_not_other_text():
    assert [as_tools(cell) for cell in (None, " ", "[]", [], "null")] == [[]] * 5
    with pytest.raises(RowError, match="`tools` must be an array"):
        as_tools("hammer")


def test_a_null_that_a_schema_may_have_is_kept():
    function = {"name": "f", "parameters": {"properties": {"unit": {"default": None}}}}
    assert as_tools(function) == [{"type": "function", "function": function}]


def test_an_instruction_is_followed_by_its_input_and_yields_to_a_prompt(plan):
    row = {"instruction": "Translate.", "input": "Hola"}
    assert [request.prompt for request in plan([row, row | {"prompt": "Own"}])] == ["Translate.\n\nHola", "Own"]


def test_an_image_is_never_dropped_from_a_message(errors):
    content = [{"type": "text", "text": "What is it?"}, {"type": "image_url", "image_url": {"url": "a.png"}}]
    assert "content" in errors([{"messages": [{"role": "user", "content": content}]}])[0]


def test_a_last_assistant_turn_is_noticed_replaced_or_continued(check, plan):
    rows = [{"messages": MESSAGES}, {"messages": MESSAGES[:2]}]
    (notice,) = check(rows)[2].summary.notices
    assert all(part in notice for part in ("line 2", "replace_final_message", "continue_final_message"))
    assert [turns(request) for request in plan(rows, replace_final_message=True)] == [TURNS, TURNS[:1]]
    assert [request.continue_final_message for request in plan(rows, continue_final_message=True)] == [False, True]
    assert check(rows, replace_final_message=True)[2].summary.notices == []
