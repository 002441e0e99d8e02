import random

import pytest
from tokenizers import normalizers, pre_tokenizers

from promptmill.models.encoders import words
from promptmill.models.encoders.tokens import Reader
from tests.models.encoders.tiny import write_tokenizer

PARTS = ["the", "Cat", "sat", "a" * 50, "[SEP]", "[", "é", "\u0301", "Σ", "中", "\0", "\u200b", *".,'\n\t\xa0    "]


@pytest.mark.parametrize("change", [None, "normalizer", "pre_tokenizer", "added"])
def test_known_words_change_no_token(tmp_path, monkeypatch, change):
    monkeypatch.setattr(words, "_MOST_WORDS", 50)
    tokenizer, chance = write_tokenizer(tmp_path), random.Random(0)
    if change == "normalizer":
        tokenizer.normalizer = normalizers.Replace(" ", "")
    elif change == "pre_tokenizer":
        tokenizer.pre_tokenizer = pre_tokenizers.Punctuation()
    elif change == "added":
        tokenizer.add_tokens(["the cat"])
    assert words.reads_words_alone(tokenizer) == (change is None)
    reader = Reader(tokenizer, "tiny")
    for _ in range(100):
        texts = ["".join(chance.choices(PARTS, k=chance.randrange(20))) for _ in range(4)] + ["the cat"]
        assert [own.ids for own in reader.tokenize(texts, "")] == [tokenizer.encode(text).ids for text in texts]
