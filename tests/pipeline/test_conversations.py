"""Fine-tuning data, in the layouts that it is published in."""

import pytest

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
