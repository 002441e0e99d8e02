"""Runs a recipe without a service. A function of the request stands for the model, and answers come in any order."""

import json
import random
from typing import NamedTuple

from promptmill.pipeline.cells import Answer
from promptmill.pipeline.flow import Flow, goes_round
from promptmill.pipeline.source import check_input, source_rows
from promptmill.pipeline.spec import parse_recipe
from promptmill.pipeline.steps.base import Surroundings

WORDS = ["ash", "birch", "cedar", "elm", "fir", "oak", "pine?", "yew?"]


class Run(NamedTuple):
    rows: list
    rejected: list
    steps: list
    requests: list
    longest_line: int


def answer_to(request):
    chance = random.Random(json.dumps(request))
    fields = {"finish_reason": "stop", "closed_early": False, "prompt_tokens": 1, "completion_tokens": 1}
    if "questions" in request:
        fields["label_logprobs"] = [-3 * chance.random() for _ in request["questions"][0]["labels"]]
    return fields | {"text": " ".join(chance.choices(WORDS, k=2)), "truncated_tokens": 0}


def drive(tmp_path, given, rows=None, *, timing=0, model=answer_to):
    recipe, chance = parse_recipe(given), random.Random(timing)
    path = None if rows is None else tmp_path / "rows.jsonl"
    if path:
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    assert not check_input(recipe, path, "rows.jsonl").errors
    variants = {name: {"model": name} for name in recipe.models("m")}
    around = Surroundings(
        recipe.seed, "m", recipe.sampling_defaults, recipe.dry_run, variants, count_words, lambda _, find: find()
    )
    flow = Flow(recipe, around, source_rows(recipe, path, "rows.jsonl", goes_round=goes_round(recipe)), bool(path))
    ended, waiting, requests, longest_line = [], [], [], 0
    while not flow.is_done:
        moved = flow.move()
        ended += moved.ended
        waiting += moved.cells
        requests += [cell.request for cell in moved.cells]
        longest_line = max(longest_line, len(waiting))
        assert waiting or moved.has_more or flow.is_done, "the recipe is stuck"
        chance.shuffle(waiting)
        for _ in range(chance.randint(1, len(waiting)) if waiting else 0):
            cell = waiting.pop()
            fields = model(cell.request)
            flow.answer(cell.key, Answer(fields, is_reused=False, is_error="code" in fields))
    rejected = [(flow.step_of_stage[row.stage], *row.rejection, row.cells) for row in ended if row.rejection]
    written = [row.cells for row in ended if not row.rejection]
    return Run(written, rejected, flow.funnel.steps(is_final=True), requests, longest_line)


def count_words(text):
    return len(text.split())
