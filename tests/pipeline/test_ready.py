"""The ready recipes' judges. benchmarks/labels/judge.py measures one with the model that it is meant for."""

import pytest

import promptmill
from benchmarks.labels.judge import judging_recipe
from promptmill.pipeline.document import ready_recipes, recipe_from_text

STEPS = {ready["name"]: recipe_from_text(ready["text"], ready["name"]).data["steps"] for ready in ready_recipes()}
JUDGES = [(name, step["decide"]) for name, steps in STEPS.items() for step in steps if "decide" in step]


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
