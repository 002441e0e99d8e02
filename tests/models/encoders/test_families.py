"""Each family, with random weights, against transformers."""

import numpy as np
import pytest
import torch
import transformers

from promptmill.models.ops.choice import native_kernels
from tests.models.encoders.tiny import HEADS, INNER_WIDTH, PIECES, WIDTH, WORDS, write_modules, write_tokenizer

SIZES = {
    "vocab_size": len(PIECES),
    "hidden_size": WIDTH,
    "num_attention_heads": HEADS,
    "num_hidden_layers": 2,
    "max_position_embeddings": 302,
    "pad_token_id": 1,
}
INNER = {"intermediate_size": INNER_WIDTH}
MODERN = INNER | {"local_attention": 22, "global_attn_every_n_layers": 2, "classifier_pooling": "mean"}
MODERN |= dict.fromkeys(["bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"], 0)
FAMILIES = {
    "bert": INNER,
    "distilbert": {"hidden_dim": INNER_WIDTH},
    "roberta": INNER | {"layer_norm_eps": 1e-5},
    "xlm-roberta": INNER | {"hidden_act": "gelu_new"},
    "camembert": INNER,
    "mpnet": INNER,
    "modernbert": MODERN,
    "modernbert with biases": MODERN
    | dict.fromkeys(["attention_bias", "mlp_bias", "norm_bias", "classifier_bias"], True),
    "qwen3": INNER | {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 40},
}
TOLERANCES = {"fp32": 1e-5, "bf16": 0.015, "int8": 0.05}


def texts_of(*lengths):
    rng = np.random.default_rng(0)
    return [" ".join(rng.choice(WORDS, length)) for length in lengths]


def written(folder, name, auto_class, **fields):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(name.split()[0], **SIZES | FAMILIES[name] | fields)
    model = auto_class.from_config(config).eval()
    with torch.no_grad():  # the usual start leaves attention flat, and biases at 0
        for key, values in model.named_parameters():
            if values.ndim == 1:
                values += torch.randn_like(values) / 5
            else:
                values.normal_(std=1 if "embed" in key or "relative" in key else values.shape[1] ** -0.5)
    model.save_pretrained(folder)
    return model, write_tokenizer(folder, 300)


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
