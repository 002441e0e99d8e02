"""Gemma 4 and Mistral reason between control tokens of their own."""

import pytest
from tokenizers import Tokenizer

from tests.tiny_models import CHAT_TEMPLATE, write_tiny_llama
from tests.worker.engine.test_reasoning import parts, scripted

SWITCHED = CHAT_TEMPLATE + "{% if not enable_thinking %}<|channel>thought\n<channel|>{% endif %}"


def write_thinker(folder, template, *tags):
    path = str(write_tiny_llama(folder, chat_template=template, vocab_size=300) / "tokenizer.json")
    tokenizer = Tokenizer.from_file(path)
    tokenizer.add_tokens(["thought"])
    tokenizer.add_special_tokens(list(tags))
    tokenizer.save(path)
    return folder


@pytest.mark.parametrize(
    ("template", "start", "end"),
    [(SWITCHED, "<|channel>thought\n", "<channel|>"), (CHAT_TEMPLATE, "[THINK]", "[/THINK]")],
)
def test_reasoning_stays_out_of_the_answer(tmp_path, template, start, end):
    folder = write_thinker(tmp_path, template, start.removesuffix("thought\n"), end)
    script = f"{start}A thought.{end}Four."
    assert parts(scripted(folder, script, thinking="on")) == ("A thought.", "Four.")
    reasoning, text = parts(scripted(folder, script, thinking="on", regex="[0-9]"))
    assert (reasoning, text.isdecimal()) == ("A thought.", True)
    reasoning, text = parts(scripted(folder, start + "x" * 20, thinking=6, max_tokens=12))
    assert set(reasoning) == set(text) == {"x"}
    assert parts(scripted(folder, "Four.")) == (None, "Four.")


def test_a_channel_that_the_template_opens_is_reasoning(tmp_path):
    folder = write_thinker(tmp_path, CHAT_TEMPLATE + "<|channel>thought\n{{ '' }}", "<|channel>", "<channel|>")
    assert parts(scripted(folder, "A thought.<channel|>Four.")) == ("A thought.", "Four.")
    assert parts(scripted(folder, "Four.", thinking="off")) == (None, "Four.")


@pytest.mark.parametrize(
    ("answer", "expected"),
    [
        ("<response>Four.</response>", "Four."),
        ("\n<response>\n1 < 2 é\n</response>\n", "1 < 2 é"),
        ("<response><response>a</response> b</response>", "<response>a</response> b"),
        ("<response>Cut </resp", "Cut </resp"),
        ("<response>a;b</response>", "a"),
        ("<response></response>", ""),
        ("<res", "<res"),
    ],
)
def test_granites_tags_around_an_answer_are_markup(tmp_path, answer, expected):
    asks = "{% if thinking %}Use <think></think> and <response></response>.{% endif %}"
    folder = write_tiny_llama(tmp_path, chat_template=asks + CHAT_TEMPLATE)
    assert parts(scripted(folder, f"<think>Hm</think>{answer}", thinking="on", stop=";")) == ("Hm", expected)
    assert parts(scripted(folder, answer)) == (None, answer)
