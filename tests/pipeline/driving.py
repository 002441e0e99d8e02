"""Runs a recipe without a service. A function of the request stands for the model, and answers come in any order."""

import json
import random
import zlib
from collections import defaultdict
from typing import NamedTuple

import numpy as np

from promptmill.core.outcomes import Choice, DecisionOutcome, TextOutcome, Usage, VectorsOutcome
from promptmill.core.records import job_error
from promptmill.pipeline.cells import Answer, cell_key
from promptmill.pipeline.dataset import DatasetSpec
from promptmill.pipeline.flow import Flow
from promptmill.pipeline.inputs import input_rows
from promptmill.pipeline.plan import Environment
from promptmill.pipeline.spec import parse_recipe
from promptmill.pipeline.survey import check_input
from promptmill.pipeline.translation import check_dataset, recipe_of
from promptmill.pipeline.vector_cells import unpacked

CONTEXT_TOKENS = 512
WORDS = ["ash", "birch", "cedar", "elm", "fir", "oak", "pine?", "yew?"]


class Run(NamedTuple):
    rows: list
    rejected: list  # each with its step, reason, detail and cells
    steps: list
    requests: list
    longest_line: int
    state: dict
    stored: list
    blocks: dict


def answer_to(request):
    """The fields of a Choice. They depend on the request as a real model's do."""
    chance = random.Random(cell_key({"libraries": {}}, request))
    fields = {"text": " ".join(chance.choices(WORDS, k=2)), "finish_reason": "stop"}
    if "questions" in request:
        fields["label_logprobs"] = [-3 * chance.random() for _ in request["questions"][0]["labels"]]
    return fields


def bag_of_words(text):
    return sum(np.random.default_rng(zlib.crc32(word.encode())).normal(size=64) for word in text.split())


def drive(tmp_path, given, rows=None, *, timing=0, model=answer_to, encoder=bag_of_words, kills=0, functions=None):
    """`rows` may be the text of a CSV file. `kills` is the chance that the flow is lost after a move."""
    recipe, chance, path = (
        parse_recipe({"model": "m", "encoder": "e"} | given),
        random.Random(timing),
        written(tmp_path, rows),
    )
    report = check_input(recipe, path, path.name if path else "")
    assert not report.errors
    blocks, verdicts, state = defaultdict(list), {}, {}
    environment = Environment(
        lambda start: input_rows(recipe, path, report.summary.filename, bool(report.summary.invalid_rows), start),
        has_input=bool(path),
        has_decimal_commas=report.summary.has_decimal_commas,
        max_rows=100_000,
        blocks=lambda name: list(blocks[name]),
        read_file=lambda use: use.read(tmp_path / use.file, use.file),
        context_tokens=lambda _: CONTEXT_TOKENS,
    )
    flow, ended, waiting, requests, longest_line = Flow(recipe, environment, verdicts, state), [], [], [], 0
    while not flow.is_done:
        moved = flow.move()
        waiting += moved.asks
        requests += [ask.cell.request for ask in moved.asks]
        longest_line = max(longest_line, len(waiting))
        assert waiting or moved.has_more or flow.is_done, "the recipe is stuck"
        if chance.random() >= kills / 2:
            ended += moved.checkpoint.rows
            verdicts, state = json.loads(json.dumps([moved.checkpoint.verdicts, moved.checkpoint.state]))
            for name, text in moved.checkpoint.blocks:
                blocks[name].append(text)
            if chance.random() >= kills / 2:
                chance.shuffle(waiting)
                for _ in range(chance.randint(1, len(waiting)) if waiting else 0):
                    if "function" in (call := waiting[-1].cell.request):
                        flow.answer(
                            waiting.pop(), Answer(None, returned=functions[call["function"]](*call["arguments"]))
                        )
                        continue
                    flow.answer(ask := waiting.pop(), _answer(ask.cell.request, model, encoder))
                continue
        flow, waiting = Flow(recipe, environment, verdicts, state), []
    ended.sort(key=lambda row: row.rank or 0)
    names = flow.plan.names
    rejected = [
        (names[row.stop_step], row.reason, row.detail, json.loads(row.line)) for row in ended if row.is_rejected
    ]
    lines = [json.loads(row.line) | unpacked(row.vectors or b"{}") for row in ended if not row.is_rejected]
    return Run(lines, rejected, state["steps"], requests, longest_line, state, ended, blocks)


def drive_dataset(tmp_path, rows, *, model=answer_to, **fields):
    spec, path = DatasetSpec(**fields), written(tmp_path, rows)
    report = check_dataset(spec, path, path.name)
    assert report.errors == []
    return drive(tmp_path, recipe_of(spec, report.summary).as_given(), rows, model=model)


def written(tmp_path, rows):
    """Text is CSV, and a list is JSON lines."""
    if rows is None:
        return None
    path = tmp_path / ("rows.csv" if isinstance(rows, str) else "rows.jsonl")
    path.write_text(rows if isinstance(rows, str) else "".join(json.dumps(row) + "\n" for row in rows))
    return path


def _answer(request, model, encoder):
    if request.get("kind") == "vectors":
        vector = np.array(encoder(request["text"]), "<f4")
        return Answer(VectorsOutcome([1], [], {}, Usage(1), dimensions=len(vector), vectors=vector.tobytes()))
    fields = model(request)
    if "code" in fields:
        return Answer(None, job_error(fields["message"], fields["code"]), "failed")
    kind = DecisionOutcome if "questions" in request else TextOutcome
    return Answer(kind([Choice(token_ids=[1], **fields)], Usage(1, 1)))


def count_words(text):
    return len(text.split())
