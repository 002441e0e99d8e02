"""A script stands in for a model that reasons: it raises the logits of its tokens, which masks can still overrule."""

import json
import random
import re
from importlib import import_module

import pytest
from tokenizers import Tokenizer

from promptmill.core.outcomes import RequestError
from promptmill.models.source import resolve_repository
from tests.tiny_models import THINKING_TEMPLATES, write_tiny_llama, write_tiny_thinker
from tests.worker.engine.driving import engine_for, generate, task

USER = [{"role": "user", "content": "2 + 2?"}]
SCHEMA = {"type": "object", "properties": {"n": {"type": "boolean"}}, "required": ["n"], "additionalProperties": False}
CONSTRAINTS = [
    ({"choices": ["yes", "no"]}, "yes|no"),
    ({"regex": "[0-9]{3}"}, "[0-9]{3}"),
    ({"response_format": {"type": "json_schema", "json_schema": {"schema": SCHEMA}}}, r'\{"n": (true|false)\}'),
]


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    thinkers = {name: write_tiny_thinker(tmp_path_factory.mktemp(name), name) for name in THINKING_TEMPLATES}
    return thinkers | {"untagged": write_tiny_llama(tmp_path_factory.mktemp("untagged"))}


def scripted(folder, script, settings=None, **request):
    """The outcome, when the model wants to write `script` and then end."""
    engine = engine_for(folder, **settings or {})
    wanted, ops = [*engine.vocabulary.encode(script), engine.vocabulary.id_of("<|im_end|>")], engine._runner.ops
    sample = ops.sample

    def following(logits, draws, masks):
        for row, draw in zip(logits, draws, strict=True):
            row[wanted[min(draw["counter"], len(wanted) - 1)]] += 100
        sample(logits, draws, masks)

    ops.sample = following
    return generate(engine, [{"messages": USER, "max_tokens": 200, "logprobs": 0, **request}])[0]


def parts(outcome):
    [choice] = outcome.choices
    assert len(choice.token_ids) == len(choice.logprobs) == outcome.usage.completion_tokens
    return choice.reasoning, choice.text


@pytest.mark.parametrize("model", ["switched", "untagged"])
@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("<think>\nTwo and two.\n</think>\n\nFour.", ("Two and two.", "Four.")),
        ("\n<think>é</think> the end", ("é", "the end")),
        ("<think>Never closed </th", ("Never closed </th", "")),
        ("<think></think>a</think>", ("", "a</think>")),
        ("Write <think>a</think> for that.", (None, "Write <think>a</think> for that.")),
        (" <thin", (None, " <thin")),
    ],
)
def test_a_leading_block_is_the_reasoning(folders, model, script, expected):
    assert parts(scripted(folders[model], script)) == expected


def test_any_text_is_split_as_it_is_in_an_outcome_of_the_first_release(folders):
    chance, migration = random.Random(0), import_module("promptmill.migrations.versions.0003_versions_and_outcomes")
    for _ in range(60):
        script = "".join(chance.choices(["<think>", "</think>", "<", "</th", "ink>", " ", "\n", "a"], k=6))
        model = chance.choice(list(folders))
        old = {"choices": [{"text": script, "token_ids": []}], "usage": {}, "starts_in_reasoning": model == "opened"}
        [expected] = migration.rewritten(old, {"messages": USER})["choices"]
        assert parts(scripted(folders[model], script)) == (expected["reasoning"], expected["text"]), (model, script)


@pytest.mark.parametrize(("model", "start"), [("switched", "<think>"), ("opened", ""), ("unprompted", "<think>")])
@pytest.mark.parametrize(("constraint", "pattern"), CONSTRAINTS)
class TestAConstraintBindsTheAnswerAlone:
    def test_after_the_model_ends_its_reasoning(self, folders, model, start, constraint, pattern):
        outcome = scripted(folders[model], f"{start}Hmm.</think>Free text", **constraint)
        assert parts(outcome)[0] == "Hmm."
        assert re.fullmatch(pattern, parts(outcome)[1])
        assert outcome.usage.reasoning_tokens == 4

    @pytest.mark.parametrize("script", ["x" * 300, "x"])
    def test_when_the_model_would_never_answer(self, folders, model, start, constraint, pattern, script):
        outcome = scripted(folders[model], start + script, max_tokens=60, **constraint)
        assert re.fullmatch(pattern, parts(outcome)[1])
        assert parts(outcome)[0].startswith("x")
        assert outcome.usage.reasoning_tokens <= 30
        assert outcome.usage.completion_tokens <= 60

    def test_with_thinking_off(self, folders, model, start, constraint, pattern):
        reasoning, text = parts(scripted(folders[model], f"{start}Hmm.", thinking="off", **constraint))
        assert reasoning is None
        assert re.fullmatch(pattern, text)


@pytest.mark.parametrize(("constraint", "pattern"), CONSTRAINTS)
def test_a_model_that_does_not_open_its_reasoning_answers_at_once(folders, constraint, pattern):
    reasoning, text = parts(scripted(folders["unprompted"], "Hmm.", **constraint))
    assert reasoning is None
    assert re.fullmatch(pattern, text)


@pytest.mark.parametrize("speculate", [0, 4])
def test_a_budget_closes_the_reasoning_and_the_answer_follows(folders, speculate):
    outcome = scripted(folders["switched"], "<think>" + "xy" * 20, {"speculate": speculate}, thinking=11)
    assert parts(outcome) == ("xyxyxyxyxyx", "yxyxyxyxyxyxyxyxyxyxyxyxy")  # four tokens went to the closing
    assert outcome.usage.reasoning_tokens == 11
    assert (outcome.usage.draft_tokens_accepted > 0) == bool(speculate)


def test_max_tokens_counts_reasoning_and_answer(folders):
    script = "<think>" + "x" * 50
    unlimited = scripted(folders["switched"], script, max_tokens=20, thinking="on")
    assert (*parts(unlimited), unlimited.choices[0].finish_reason) == ("x" * 19, "", "length")
    for thinking in (None, 999):
        assert parts(scripted(folders["switched"], script, max_tokens=20, thinking=thinking)) == ("x" * 10, "x" * 5)
    assert parts(scripted(folders["opened"], script, max_tokens=1, choices=["a"])) == (None, "a")
    with pytest.raises(RequestError, match="max_tokens"):
        scripted(folders["opened"], script, max_tokens=1, choices=["a"], thinking="on")


def test_stop_strings_end_only_the_answer(folders):
    assert parts(scripted(folders["switched"], "<think>a.b</think>c.d", stop=".")) == ("a.b", "c")


def test_thinking_off_closes_what_a_model_opens_unasked(folders):
    outcome = scripted(folders["unprompted"], "<think>1234Four.", thinking="off")
    assert (*parts(outcome), outcome.usage.reasoning_tokens) == ("", "Four.", 0)


def test_a_raw_prompts_text_is_left_whole(folders):
    script = "<think>a</think>b"
    assert parts(scripted(folders["switched"], script, messages=None, prompt="hi")) == (None, script)


def test_a_decision_thinks_only_when_asked(folders):
    asked = {"questions": [{"text": text, "labels": ["yes", "no"]} for text in "ab"], "logprobs": None}
    for thinking, reasoning in [(None, None), (3, "xxx")]:
        choices = scripted(folders["opened"], "x" * 9, thinking=thinking, **asked).choices
        assert [(choice.reasoning, len(choice.label_logprobs)) for choice in choices] == [(reasoning, 2)] * 2


@pytest.mark.parametrize("model", THINKING_TEMPLATES)
def test_batch_mates_drafts_and_preemption_change_nothing(folders, model):
    chance, alone = random.Random(model), engine_for(folders[model])
    tags = [str(alone.vocabulary.id_of(tag)) for tag in ("<think>", "</think>")]
    requests = [
        {"messages": USER, "seed": seed, "max_tokens": chance.randint(30, 60), "n": chance.randint(1, 2), "logprobs": 1}
        | {"thinking": chance.choice([None, "on", "off", 1, 7, 99]), "logit_bias": dict(zip(tags, (6, 3), strict=True))}
        | chance.choice([{}, {"min_tokens": 20}, *(constraint for constraint, _ in CONSTRAINTS)])
        for seed in range(40)
    ]
    crowded = engine_for(folders[model], speculate=3, kv_memory=12 * alone._runner.ops.page_bytes)
    together = [outcome.choices for outcome in generate(crowded, requests)]
    assert together == [generate(alone, [request])[0].choices for request in requests]
    assert crowded.load().preemptions > 0
    assert any(choices[0].reasoning and choices[0].text for choices in together)
    for request, choices in zip(requests, together, strict=True):
        assert all(len(choice.token_ids) <= request["max_tokens"] for choice in choices)
        for constraint, pattern in CONSTRAINTS:
            assert not constraint.keys() & request or all(re.fullmatch(pattern, choice.text) for choice in choices)


def test_which_models_think(folders):
    engines = {name: engine_for(folder) for name, folder in folders.items()}
    assert {name for name, engine in engines.items() if engine.info.thinks_by_default} == {"switched", "opened"}
    engines["untagged"].prepare(task(0, messages=USER, thinking="off"))
    with pytest.raises(RequestError, match="does not reason"):
        engines["untagged"].prepare(task(0, messages=USER, thinking=9))
    with pytest.raises(RequestError, match="raw prompt"):
        engines["opened"].prepare(task(0, prompt="hi", thinking=9))


def test_smollm3s_real_tokenizer_and_template(tmp_path):
    source = resolve_repository("HuggingFaceTB/SmolLM3-3B")
    size = Tokenizer.from_file(str(source.path("tokenizer.json"))).get_vocab_size()
    engine = engine_for(write_tiny_llama(tmp_path, vocab_size=size), tokenizer=source.name)
    vocabulary = engine.vocabulary
    assert engine.info.thinks_by_default

    def prompt(**request):
        return vocabulary.decode(engine.prepare(task(0, messages=USER, **request)).prompt.token_ids)

    assert prompt(thinking="off").endswith("<think>\n\n</think>\n")
    assert "09 May 2031" in prompt(date="2031-05-09")
    opens = {"logit_bias": {str(vocabulary.id_of("<think>")): 100}}
    asked = {"messages": USER, **opens, **CONSTRAINTS[2][0]}
    outcome, _ = generate(engine, [asked | {"thinking": 2}, asked | {"thinking": "off"}])  # both masks in one step
    written = vocabulary.decode(outcome.choices[0].token_ids)
    assert written.startswith("<think>" * 3 + "\n</think>\n{")
    assert json.loads(outcome.choices[0].text).keys() == {"n"}
