"""Tiny encoders with random weights. A BERT is written with NumPy alone, since torch takes seconds to import."""

import json
import string

import numpy as np
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

MAX_TOKENS = 32
WIDTH, INNER_WIDTH, HEADS, LAYERS = 48, 80, 2, 2
CHARACTERS = string.ascii_lowercase + string.digits + string.punctuation
WORDS = [
    "the",
    "a",
    "of",
    "and",
    "was",
    "my",
    "card",
    "charged",
    "twice",
    "query",
    "passage",
    "cat",
    "dog",
    "sat",
    "on",
]
PIECES = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *dict.fromkeys([*CHARACTERS, *WORDS]), *(f"##{c}" for c in CHARACTERS)]


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))


def write_tokenizer(folder, max_tokens=MAX_TOKENS):
    """A token for each of a few words, and for each letter of any other."""
    tokenizer = Tokenizer(models.WordPiece({piece: index for index, piece in enumerate(PIECES)}, unk_token="[UNK]"))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizers.BertNormalizer(), pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 0))
    tokenizer.add_special_tokens(PIECES[:4])
    write_json(folder / "tokenizer_config.json", {"model_max_length": max_tokens})
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def write_modules(folder, *modules):
    """Each is a class of sentence-transformers that follows the transformer, and its config."""
    listed = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for index, (name, config) in enumerate(modules, 1):
        listed.append({"path": f"{index}_{name}", "type": f"sentence_transformers.models.{name}"})
        if config is not None:
            write_json(folder / f"{index}_{name}/config.json", config)
    write_json(folder / "modules.json", listed)


def write_tiny_encoder(folder, task="embed", seed=0):
    """It gives normalised vectors, one of three labels, or a score between 0 and 1."""
    rng, tensors = np.random.default_rng(seed), {}

    def add(name, outputs, inputs=None):
        spread = rng.normal(size=(outputs, inputs)) / inputs**0.5 if inputs else 1 + rng.normal(size=outputs) / 10
        tensors[name + ".weight"], tensors[name + ".bias"] = spread, rng.normal(size=outputs) / 10

    for name, rows in {"word": len(PIECES), "position": 2 * MAX_TOKENS, "token_type": 2}.items():
        tensors[f"embeddings.{name}_embeddings.weight"] = rng.normal(size=(rows, WIDTH)) / (1 if name == "word" else 4)
    add("embeddings.LayerNorm", WIDTH)
    for at in (f"encoder.layer.{index}." for index in range(LAYERS)):
        for part in ("self.query", "self.key", "self.value", "output.dense"):
            add(f"{at}attention.{part}", WIDTH, WIDTH)
        add(at + "attention.output.LayerNorm", WIDTH)
        add(at + "intermediate.dense", INNER_WIDTH, WIDTH)
        add(at + "output.dense", WIDTH, INNER_WIDTH)
        add(at + "output.LayerNorm", WIDTH)
    config = {
        "model_type": "bert",
        "architectures": ["BertModel"],
        "vocab_size": len(PIECES),
        "hidden_size": WIDTH,
        "intermediate_size": INNER_WIDTH,
        "num_attention_heads": HEADS,
        "num_hidden_layers": LAYERS,
        "max_position_embeddings": 2 * MAX_TOKENS,
    }
    if task == "embed":
        write_modules(folder, ("Pooling", {"pooling_mode_mean_tokens": True}), ("Normalize", None))
    else:
        labels = ["negative", "neutral", "positive"] if task == "classify" else ["LABEL_0"]
        config |= {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate(labels))}
        add("pooler.dense", WIDTH, WIDTH)
        add("classifier", len(labels), WIDTH)
    write_json(folder / "config.json", config)
    write_tokenizer(folder)
    save_file({name: values.astype(np.float32) for name, values in tensors.items()}, folder / "model.safetensors")
    return folder
