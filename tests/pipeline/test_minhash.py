import random
import tracemalloc

import numpy as np
import pytest

from promptmill.pipeline import minhash


def words(chance, count):
    return ["".join(chance.choices("abcdefghijklmnop", k=5)) for _ in range(count)]


def alike_texts(count, seed=0):
    """They share 70% of their words. Every tenth is an earlier one with a word changed."""
    chance = random.Random(seed)
    shared, texts = words(chance, 28), []
    for index in range(count):
        own = [*chance.choice(texts)[28:-1], *words(chance, 1)] if index % 10 == 9 else words(chance, 12)
        texts.append(shared + own)
    return [" ".join(text) for text in texts]


def add_if_new(index, text):
    if (signed := index.signed(text)).like is None:
        index.add(signed)
    return signed.like is None


@pytest.mark.parametrize("threshold", [0.5, 0.8, 1])
def test_verdicts_are_those_of_comparing_every_pair(threshold):
    texts = alike_texts(1500) + alike_texts(30)
    index, kept, expected = minhash.NearDuplicates(threshold), np.empty((0, 128), np.uint64), []
    for signature in map(minhash._signature, texts):
        expected.append(not ((kept == signature).mean(axis=1) >= threshold).any())
        kept = np.vstack([kept, signature]) if expected[-1] else kept
    assert [add_if_new(index, text) for text in texts] == expected


def test_comparisons_and_memory_for_each_text_stay_flat(monkeypatch):
    monkeypatch.setattr(minhash, "_BUCKET_TEXTS", 8)
    index, texts, candidates = minhash.NearDuplicates(0.8), alike_texts(2560), []
    look_up = index._look_up
    index._look_up = lambda bands: candidates.append(len((found := look_up(bands))[1])) or found
    tracemalloc.start()
    verdicts = [add_if_new(index, text) for text in texts]
    index._sort()
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert sum(candidates[-500:]) < 1.5 * sum(candidates[500:1000])
    assert not any(verdicts[9::10])
    assert held_bytes < 550 * len(texts)
