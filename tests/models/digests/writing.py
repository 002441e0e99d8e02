"""Writes a tiny model of every family. transformers gives the names and shapes, and integers alone give the values."""

import math
import shutil
import zlib

import numpy as np
import transformers
from safetensors.numpy import load_file, save_file

from promptmill.models.readers.pickle_files import pickled_weights
from tests.models import families
from tests.models.encoders import families as encoder_families
from tests.models.encoders.tiny import write_json, write_modules
from tests.models.gguf.writing import write_gguf
from tests.models.running import FIXTURES
from tests.tiny_models import write_tiny_llama

_PICKLES = {"codva2": "sft_step_1000.pt", "recursive-compressor": "full_model.pt"}
_WHOLE_GROUPS = {"hidden_size": 64, "intermediate_size": 96, "head_dim": 32}
_POOLING = {"pooling_mode": ["mean", "weightedmean", "max", "mean_sqrt_len_tokens", "lasttoken"]}


def write_models(root):
    """Lists them in cases.json, each with its kind and the settings that load it."""
    transformers.logging.disable_progress_bar()
    cases = {}

    def add(name, kind, model, **settings):
        cases[name] = {"kind": kind, "model": str(model), **settings}

    for name in families.FAMILIES:
        add(name, "text", _family(root / name, name))
    add("sam2", "text", FIXTURES / "sam2")
    for name, file in _PICKLES.items():
        folder = shutil.copytree(FIXTURES / name, root / name, ignore=shutil.ignore_patterns("*.pt"))
        save_file({one.name: one.floats() for one in pickled_weights(FIXTURES / name / file)}, folder / "m.safetensors")
        add(name, "text", FIXTURES / name, without_torch=str(folder / "m.safetensors"))

    # Several blocks of inputs and of positions, the 8-bit cache, and every way of choosing a token.
    sizes = {"num_hidden_layers": 1, "head_dim": 64, "num_attention_heads": 3, "num_key_value_heads": 1}
    add("wide", "text", _refilled(write_tiny_llama(root / "wide", intermediate_size=1100, **sizes)), threads=2)
    add("long", "long", _refilled(write_tiny_llama(root / "long", **sizes)), threads=2)
    llama = _refilled(write_tiny_llama(root / "llama", **_WHOLE_GROUPS))
    add("choosing", "choosing", llama)
    add("lora", "text", llama, adapter=_adapter(root / "lora", llama, use_dora=False))
    add("dora", "text", llama, adapter=_adapter(root / "dora", llama, use_dora=True))
    for kind in ("Q8_0", "Q4_0"):
        add(f"gguf-{kind}", "text", write_gguf(llama, root / f"{kind}.gguf", kind))
    add("gguf-qwen3.5", "text", write_gguf(root / "qwen3.5", root / "qwen3.5.gguf", "F16", edit=_with_portable_rates))

    for name in encoder_families.FAMILIES:
        folder = root / f"{name}-vectors".replace(" ", "-")
        encoder_families.written(folder, name, transformers.AutoModel)
        write_modules(folder, ("Pooling", _POOLING), ("Normalize", None))
        add(folder.name, "encoder", _refilled(folder))
    for name, labels in (("bert", 1), ("distilbert", 3), ("roberta", 3), ("modernbert", 3), ("qwen3", 1)):
        folder = root / f"{name}-scores"
        encoder_families.written(folder, name, transformers.AutoModelForSequenceClassification, num_labels=labels)
        add(folder.name, "encoder", _refilled(folder))
    write_json(root / "cases.json", cases)
    return root


def _family(folder, name):
    model_type, changes = families.FAMILIES[name]
    families.write_model(folder, families.sized(model_type, **changes))
    return _refilled(folder)


def _noise(name, shape):
    """From -1 to 1. NumPy's and torch's normal numbers go through the maths library."""
    integers = np.random.PCG64(zlib.crc32(name.encode())).random_raw(math.prod(shape)) >> np.uint64(40)
    return (integers / 2**23 - 1).reshape(shape)


def _values(name, shape):
    noise = _noise(name, shape)
    if len(shape) > 1:
        values = noise * math.sqrt(3 / shape[-1])
    else:
        values = noise / 3 + (-3 if name.endswith("A_log") else 0 if name.endswith("bias") else 1)
    return values.astype(np.float32)


def _refilled(folder):
    path = folder / "model.safetensors"
    save_file({name: _values(name, old.shape) for name, old in load_file(path).items()}, path)
    return folder


def _with_portable_rates(tensors):
    return {
        name: -abs(_values(name, old.shape)) / 20 if "ssm_a" in name.split(".") else old
        for name, old in tensors.items()
    }


def _adapter(folder, base, use_dora, rank=24):
    shapes = {}
    for name, matrix in load_file(base / "model.safetensors").items():
        if name.endswith("proj.weight"):
            at, (outputs, inputs) = f"base_model.model.{name.removesuffix('weight')}lora_", matrix.shape
            shapes |= {at + "A.weight": (rank, inputs), at + "B.weight": (outputs, rank)}
            shapes |= {at + "magnitude_vector": (outputs,)} if use_dora else {}
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": 5, "use_dora": use_dora, "use_rslora": True}
    write_json(folder / "adapter_config.json", config)
    save_file({name: _values(name, shape) for name, shape in shapes.items()}, folder / "adapter_model.safetensors")
    return str(folder)
