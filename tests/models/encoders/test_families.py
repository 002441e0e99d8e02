"""Each family, with random weights, against transformers."""

import numpy as np
import pytest
import torch
import transformers

from promptmill.models.ops.choice import native_kernels
from tests.models.encoders.families import FAMILIES, written
from tests.models.encoders.tiny import WORDS, write_modules

TOLERANCES = {"fp32": 1e-5, "bf16": 0.015, "int8": 0.05}


def texts_of(*lengths):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS, length)) for length in lengths]


def outputs(model, tokenizer, text):
    encoding = tokenizer.encode(*([text] if isinstance(text, str) else text))
    has_types = getattr(model.config, "type_vocab_size", 0) == 2
    with torch.no_grad():
        types = {"token_type_ids": torch.tensor([encoding.type_ids])} if has_types else {}
        return model(torch.tensor([encoding.ids]), **types)


def error(got, expected):
    return (np.linalg.norm(got - expected, axis=1) / np.linalg.norm(expected, axis=1)).max()


@pytest.mark.parametrize("name", FAMILIES)
def test_vectors_match_transformers(load, tmp_path, name):
    model, tokenizer = written(tmp_path / "model", name, transformers.AutoModel)
    write_modules(tmp_path / "model", ("Pooling", {"pooling_mode": ["lasttoken", "mean"]}))
    texts = texts_of(0, 1, 15, 31, 298, 70)
    states = [outputs(model, tokenizer, text).last_hidden_state[0].numpy() for text in texts]
    expected = np.array([[*rows[-1], *rows.mean(axis=0)] for rows in states])
    runs = [("fp32", None), ("int8", None), *(("bf16", kernel) for kernel in native_kernels())]
    for precision, kernel in runs:
        encoder = load(tmp_path / "model", precision, kernel)
        assert error(encoder.run(encoder.tokenize(texts)), expected) < TOLERANCES[precision], (precision, kernel)


@pytest.mark.parametrize("name", FAMILIES)
def test_classes_of_texts_and_pairs_match_transformers(load, tmp_path, name):
    labels = {"id2label": {0: "no", 1: "maybe", 2: "yes"}}
    model, tokenizer = written(tmp_path / "model", name, transformers.AutoModelForSequenceClassification, **labels)
    texts = [*texts_of(9), tuple(texts_of(5, 20)), tuple(texts_of(7, 3))]
    expected = np.array([outputs(model, tokenizer, text).logits[0].softmax(0).numpy() for text in texts])
    for precision, tolerance in TOLERANCES.items():
        encoder = load(tmp_path / "model", precision)
        assert (encoder.task, encoder.labels) == ("classify", ("no", "maybe", "yes"))
        assert error(encoder.run(encoder.tokenize(texts)), expected) < tolerance, precision


@pytest.mark.parametrize("name", ["bert", "distilbert", "roberta", "mpnet", "modernbert"])
def test_a_masked_language_model_gives_the_mean_and_says_so(load, tmp_path, name):
    model, tokenizer = written(tmp_path / "model", name, transformers.AutoModelForMaskedLM)
    encoder, texts = load(tmp_path / "model", "fp32"), texts_of(9)
    expected = outputs(model.base_model, tokenizer, texts[0]).last_hidden_state.mean(1).numpy()
    assert error(encoder.run(encoder.tokenize(texts)), expected) < TOLERANCES["fp32"]
    assert "names no pooling" in encoder.notices[0]


@pytest.mark.parametrize("name", ["mpnet", "modernbert", "qwen3"])
def test_bits_depend_neither_on_batch_mates_nor_on_threads(load, tmp_path, name):
    written(tmp_path / "model", name, transformers.AutoModel)
    write_modules(tmp_path / "model", ("Pooling", {}), ("Normalize", None))
    rng = np.random.default_rng(1)
    texts = texts_of(290, 0, *rng.integers(1, 70, 24))
    for kernel in native_kernels():
        alone = load(tmp_path / "model", kernel=kernel)
        sequences = alone.tokenize(texts)
        expected = np.concatenate([alone.run([tokens]) for tokens in sequences])
        for threads in (1, 2, 5):
            encoder = load(tmp_path / "model", kernel=kernel, threads=threads)
            for order in (rng.permutation(len(texts)), [3, 0, 1], [7]):
                assert encoder.run([sequences[index] for index in order]).tobytes() == expected[order].tobytes()
