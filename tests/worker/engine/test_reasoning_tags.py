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
