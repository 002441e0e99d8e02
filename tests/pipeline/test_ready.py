"""The ready recipes and their judges. benchmarks/labels/judge.py measures one with a real model."""

import zlib

import pytest

import promptmill
from benchmarks.labels.judge import judging_recipe
from promptmill.pipeline.document import ready_recipes, recipe_from_text
from tests.pipeline.driving import drive

READY = {ready["name"]: recipe_from_text(ready["text"], ready["name"]).data for ready in ready_recipes()}
JUDGES = [(name, step["decide"]) for name, recipe in READY.items() for step in recipe["steps"] if "decide" in step]


def test_every_judge_has_tests():
    assert {name for name, _ in JUDGES} == {"labels", "preferences", "qa"}
    assert all(len(judge["tests"]) >= 8 for _, judge in JUDGES)


@pytest.mark.parametrize(
    "steps",
    [judging_recipe()["steps"], [{"decide": dict(JUDGES)["preferences"]}]],
    ids=["qa", "preferences"],
)
def test_a_model_that_cannot_judge_is_stopped(smol_service, steps):
    row = dict.fromkeys(("passage", "question", "answer", "prompt", "chosen"), "Some words.")
    with (
        promptmill.connect(smol_service.url) as mill,
        pytest.raises(promptmill.PromptmillError, match="cannot tell its tests apart"),
    ):
        mill.run({"steps": steps}, [row])


def scripted(request):
    """A new question for each request, and a judge that knows only its tests' wrong answers."""
    if "questions" in request:
        wrong = [f"Student: {test['row']['answer']}\n" for test in dict(JUDGES)["qa"]["tests"] if test["is"] == "no"]
        is_wrong = any(answer in request["messages"][-1]["content"] for answer in wrong)
        return {"text": "", "finish_reason": "stop", "label_logprobs": [-9.0 * is_wrong, -9.0 * (not is_wrong)]}
    words = (f"w{zlib.crc32(f'{number}{request}'.encode())}" for number in range(8))
    return {"text": f"Why {' '.join(words)}?", "finish_reason": "stop"}


def documents(count):
    page = "The mill stands by the river. It has a wheel of oak and two stones. " * 12
    return [
        {"path": f"{n}.{'pdf' if n % 2 else 'md'}", "text": f"One {n}. {page}\f\n\nTwo {n}. {page}"}
        for n in range(count)
    ]


def test_qa_parts_the_documents_and_names_each_rows_source_and_page(tmp_path):
    rows = drive(tmp_path, READY["qa"], documents(20), model=scripted).rows
    train, test = ({row["source"] for row in rows if row["split"] == name} for name in ("train", "test"))
    assert train and test and not train & test and len(train | test) == 20
    assert {(row["source"].split(".")[1], row["page"]) for row in rows} == {("md", None), ("pdf", 1), ("pdf", 2)}


def test_summaries_and_conversations_give_their_rows(tmp_path, monkeypatch):
    monkeypatch.setattr("tests.pipeline.driving.CONTEXT_TOKENS", 2048)
    summaries = drive(tmp_path, READY["summaries"], documents(3), model=scripted).rows
    assert [(row["path"], row["summary"][:3]) for row in summaries] == [
        (name, "Why") for name in ("0.md", "1.pdf", "2.md")
    ]
    chats = drive(tmp_path, READY["conversations"] | {"target": 4}, model=scripted).rows
    assert [[turn["role"] for turn in row["messages"]] for row in chats] == [["user", "assistant"] * 3] * 4
