import random
from datetime import datetime

import numpy as np
import pytest

from promptmill.core.outcomes import RequestError
from promptmill.worker.engine.loading import load_prompt_encoder
from tests.models.compressor_reference import Reference, write_compressor
from tests.models.families import FAMILIES, reference_logits, sized, write_model
from tests.models.running import random_ids
from tests.worker.engine.driving import add, drain, engine_for, generate, task
from tests.worker.engine.weighing import asking, reference_weights, weights_of
from tests.worker.stages.threads import pipeline, settings_for

LABELS = ["card", "card arrival", "card arrival late", "care", "Yes", "yes", "1", "10", "да", "日本語", "a" * 40]


def random_labels(chance, count):
    labels = set()
    while len(labels) < count:
        labels.add("".join(chance.choices("abcdé", k=chance.randint(1, 7))))
    return sorted(labels)


def written_model(kind, folder):
    """The reference's logits for the model that is written to the folder."""
    if kind == "recurrent":
        return Reference(write_compressor(folder, 3, 2)).logits
    model_type, changes = ("olmo2", {}) if kind == "slow path" else FAMILIES[kind]
    model = write_model(folder, sized(model_type, **changes))
    return lambda token_ids: reference_logits(model, token_ids)


@pytest.mark.parametrize(
    "kind", ["llama3", "gemma3", "gpt2", "qwen3.5-moe", "lfm3", "gemma4", "recurrent", "slow path"]
)
def test_weights_are_the_references(tmp_path, kind):
    logits_of = written_model(kind, tmp_path)
    vocabulary = load_prompt_encoder(settings_for(tmp_path)).text.vocabulary
    prompts = [random_ids(length, length) for length in ((31,) if kind in ("recurrent", "slow path") else (1, 31, 32))]
    outcomes = generate(engine_for(tmp_path, precision="fp32"), [asking(LABELS, prompt=ids) for ids in prompts])
    for prompt, outcome in zip(prompts, outcomes, strict=True):
        expected = reference_weights(
            lambda ids: logits_of(ids)[:, : vocabulary.size], vocabulary.encode, prompt, LABELS, raw=True
        )
        assert outcome.choices[0].label_logprobs == pytest.approx(np.log(expected), abs=1e-3)
        assert outcome.choices[0].text == LABELS[expected.argmax()]
        assert outcome.choices[0].label_mass == pytest.approx(expected.sum(), rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_batching_memory_and_cancelled_neighbours_change_nothing(tiny_model, seed):
    chance = random.Random(seed)
    shared = random_ids(chance.randrange(40), seed)
    requests = [
        asking(random_labels(chance, chance.randint(2, 25)), prompt=shared + random_ids(chance.randint(1, 40), row % 4))
        for row in range(8)
    ]
    alone = [generate(engine_for(tiny_model), [request])[0].choices for request in requests]

    page_bytes = engine_for(tiny_model)._runner.ops.page_bytes
    engine = engine_for(tiny_model, max_batch=[1, 3, 64, 64][seed], kv_memory=[30, 9, 7, 40][seed] * page_bytes)
    add(engine, "cancelled", **asking(random_labels(chance, 300), prompt=[*shared, 5]))
    engine.step()
    engine.step()
    add(engine, "text", prompt=[*shared, 7], max_tokens=20, ignore_eos=True)
    for row, request in enumerate(requests):
        add(engine, row, interactive=chance.random() < 0.3, **request)
    assert engine.cancel("cancelled").choices[0].label_logprobs is None
    endings = drain(engine)
    assert [endings[str(row)].choices for row in range(len(requests))] == alone


def test_stages_give_the_same_weights_and_choices(tiny_model):
    requests = [asking(LABELS, prompt=random_ids(length, length)) for length in (5, 31, 70)]
    requests.append({"prompt": random_ids(21), "choices": LABELS, "n": 3, "temperature": 9, "logprobs": 2})
    with pipeline(tiny_model) as engine:
        split = generate(engine, requests)
    assert [own.choices for own in split] == [own.choices for own in generate(engine_for(tiny_model), requests)]


def test_each_token_is_computed_once(engine):
    generate(engine, [asking(["1234", "1256", "1257", "89"], prompt=random_ids(27))])
    beginnings = ["1", "12", "123", "125", "8"]
    assert engine.load().prefilled_tokens == 27 + 2 * len(beginnings) + len(" ")
    assert engine.load().steps == 4


def test_the_slow_path_reads_the_prompt_once(tmp_path):
    written_model("slow path", tmp_path)
    engine, read = engine_for(tmp_path), []
    embedding = engine._runner.memory._model._model.get_input_embeddings()
    embedding.register_forward_hook(lambda _module, inputs, _output: read.append(inputs[0].numel()))
    generate(engine, [asking(["1234", "1256", "1257", "89"], prompt=random_ids(27))])
    assert read == [27] + [1] * 11


def test_a_continued_turn_is_weighed_as_raw_text(engine):
    turns = [{"role": "user", "content": "Which?"}, {"role": "assistant", "content": "It is"}]
    continued = asking("ab", messages=turns, continue_final_message=True)
    raw = asking("ab", prompt=engine.prepare(task(0, **continued)).prompt.token_ids)
    first, second = generate(engine, [continued, raw])
    assert first.choices == second.choices


def test_a_question_goes_on_from_a_continued_turn(engine):
    def prompt_ids(begun, text):
        turns = [{"role": "user", "content": "Which?"}, {"role": "assistant", "content": begun}]
        questions = [{"text": text, "labels": ["a", "b"]}]
        job = engine.prepare(task(0, messages=turns, continue_final_message=True, questions=questions))
        return job.prompt.token_ids

    assert prompt_ids("It", " is") == prompt_ids("It is", "")


def test_labels_of_one_token_need_no_further_step(engine):
    [outcome] = generate(engine, [asking("ab", prompt="Which?", as_user_turn=True)])
    assert (engine.load().steps, outcome.usage.completion_tokens) == (1, 0)


def test_rows_share_their_whole_instruction(engine, tiny_model):
    rows = [
        asking("12", prompt="Read this and pick one. " + letter * 5, as_user_turn=True) for letter in "abcdefghijkl"
    ]
    generate(engine, rows[:10])
    later = generate(engine, rows[10:])
    one, other = (engine.prepare(task(0, **row)).prompt.token_ids for row in rows[10:])
    shared = next(place for place, token_id in enumerate(one) if token_id != other[place])
    assert [row.usage.cached_tokens for row in later] == [shared] * 2
    assert later[0].usage.cached_tokens % 16
    assert [row.choices for row in later] == [row.choices for row in generate(engine_for(tiny_model), rows[10:])]


def test_questions_share_their_input(tiny_model):
    text, endings = "Some words to ask about. " * 5, [" Why?", " Who, if any?", "", " When?"]
    questions = [{"text": ending, "labels": ["1", "2", str(3 + place)]} for place, ending in enumerate(endings)]
    engine = engine_for(tiny_model)
    [together] = generate(engine, [{"prompt": text, "as_user_turn": True, "questions": questions}])
    apart = generate(
        engine_for(tiny_model), [asking(q["labels"], prompt=text + q["text"], as_user_turn=True) for q in questions]
    )
    assert together.choices == [outcome.choices[0] for outcome in apart]
    assert engine.load().prefilled_tokens == together.usage.prompt_tokens < 1.6 * apart[0].usage.prompt_tokens


def test_a_thousand_labels(engine):
    labels = [str(number) for number in range(1000)]
    [outcome] = generate(engine, [asking(labels, prompt="Pick.", as_user_turn=True)])
    [digits] = generate(engine, [asking(labels[:10], prompt="Pick.", as_user_turn=True)])
    by_first_digit = np.bincount([int(label[0]) for label in labels], weights_of(outcome))
    assert by_first_digit == pytest.approx(weights_of(digits), rel=1e-4)
    with pytest.raises(ValueError, match="at most 1000 items"):
        task(0, **asking([*labels, "more"], prompt="Pick."))


def test_labels_that_outgrow_the_context_are_refused(engine):
    with pytest.raises(RequestError, match="the longest label") as refusal:
        add(engine, 0, **asking(["a", "bcd"], prompt=random_ids(engine.info.context_tokens - 1)))
    assert refusal.value.code == "context_length_exceeded"


@pytest.mark.parametrize(
    "opening", ["<think>\n", "{% if enable_thinking is false %}<think></think>{% else %}<think>{% endif %}"]
)
def test_a_reasoning_model_thinks_only_when_asked(tmp_path, opening):
    write_model(tmp_path, sized("llama"))
    (tmp_path / "chat_template.jinja").write_text("{{ messages[0].content }}" + opening)
    encoder = load_prompt_encoder(settings_for(tmp_path))

    def prompt(**fields):
        request = task(0, **asking("ab", prompt="Which?", as_user_turn=True, **fields)).request
        return encoder.text.vocabulary.decode(encoder.encode(request, datetime(2025, 1, 1)).token_ids).rstrip()

    assert prompt().endswith("</think>")
    assert prompt(chat_template_kwargs={"enable_thinking": True}).endswith("<think>")
