"""What follows the last layer: the pooling, and then sentence-transformers' modules or a classifier."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from posixpath import join

import numpy as np

from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import MOST_WIDTH, Config
from promptmill.models.encoders.families.base import Family, precise_dense
from promptmill.models.encoders.pooling import MODES, Pooling
from promptmill.models.encoders.recognition import MODULES_FILE, labels_of, listed_modules
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Activation, Layer, Ops, Tensor
from promptmill.models.readers.weight_files import read_weights
from promptmill.models.source import ModelSource

SETTINGS_FILE = "config_sentence_transformers.json"
_MODULES = ("Transformer", "Pooling", "Dense", "LayerNorm", "Normalize", "Dropout")
_TORCH_ACTIVATIONS: dict[str, Activation] = {
    "Identity": "identity",
    "Tanh": "tanh",
    "Sigmoid": "sigmoid",
    "ReLU": "relu",
    "GELU": "gelu",
    "SiLU": "silu",
}
_OLDER_POOLING_FLAGS = (
    "cls_token",
    "max_tokens",
    "mean_tokens",
    "mean_sqrt_len_tokens",
    "weightedmean_tokens",
    "lasttoken",
)
_TORCH_NORM_EPSILON = 1e-5


@dataclass
class Head:
    pooling: Pooling
    dimensions: int
    layers: list[Layer] = field(default_factory=list)
    normalised: bool = False
    squashes: bool = False  # a score lies between 0 and 1

    def __call__(self, pooled: Tensor) -> Tensor:
        for layer in self.layers:
            pooled = layer(pooled)
        return pooled


def check_modules(source: ModelSource) -> None:
    """It comes before anything else is read, since a model of other modules may lack the usual files."""
    modules = listed_modules(source)
    for kind, _ in modules:
        if not kind.startswith("sentence_transformers.") or _short(kind) not in _MODULES:
            raise ModelError(
                f"{source.name} has the module {kind}, which is not supported (supported: {', '.join(_MODULES)})."
            )
    names = [_short(kind) for kind, _ in modules]
    if (
        names[:2] != list(_MODULES[: min(2, len(names))])
        or set(names[2:]) & set(_MODULES[:2])
        or (modules and modules[0][1])
    ):
        raise ModelError(
            f"{MODULES_FILE} of {source.name} must begin with a Transformer in the top folder, and a Pooling."
        )


def embedding_head(source: ModelSource, family: Family, ops: Ops) -> Head:
    modules = listed_modules(source)[1:]
    if not modules:
        ops.notices.append(
            f"{source.name} names no pooling in a {MODULES_FILE}, so a vector is the mean of its tokens'. A model that "
            "was not trained for that gives poor vectors."
        )
        return Head(Pooling(("mean",)), family.width)
    pooling = _pooling(source.config(join(modules[0][1], "config.json")))
    head = Head(pooling, family.width * len(pooling.modes))
    for kind, folder in modules[1:]:
        if _short(kind) == "Dropout":
            continue
        config = source.config(join(folder, "config.json"), optional=_short(kind) == "Normalize")
        for name in ("module_input_name", "module_output_name"):
            config.one_of(name, "sentence_embedding")
        head.normalised = _short(kind) == "Normalize"
        if head.normalised:
            head.layers.append(unit_length(ops, head.dimensions))
            continue
        weights = _module_weights(source, folder)
        if _short(kind) == "Dense":
            head.layers.append(_dense(ops, config, weights, folder, head.dimensions))
            head.dimensions = config.size("out_features")
        else:
            gain, bias = (weights.vector(f"{folder}/norm.{part}", head.dimensions) for part in ("weight", "bias"))
            head.layers.append(ops.norm(gain, _TORCH_NORM_EPSILON, bias, centered=True))
        weights.require_all_taken()
    if (kept := source.config(SETTINGS_FILE, optional=True).size("truncate_dim", head.dimensions)) < head.dimensions:
        head.layers.append(lambda x: x[:, :kept])
        head.dimensions, head.normalised = kept, False
    return head


def classifying_head(source: ModelSource, family: Family, ops: Ops) -> Head:
    config = family.config
    count = len(labels_of(config))
    mode, classify = family.classifier(ops, count)
    head = Head(Pooling((mode,)), count, [classify])
    if count == 1:
        activation = _score_activation(source.config(SETTINGS_FILE, optional=True), config)
        head.layers.append(lambda logits: ops.activate(logits, activation))
        head.squashes = activation == "sigmoid"
    elif config.one_of("problem_type", "single_label_classification", "multi_label_classification").startswith("multi"):
        head.layers.append(lambda logits: ops.activate(logits, "sigmoid"))
    else:
        head.layers.append(lambda logits: _softmax(ops, logits))
    return head


def unit_length(ops: Ops, width: int) -> Layer:
    return ops.norm(np.full(width, 1 / math.sqrt(width), np.float32), 1e-30)


def _short(class_path: str) -> str:
    return class_path.rpartition(".")[2]


def _pooling(config: Config) -> Pooling:
    flagged = [
        mode
        for mode, flag in zip(MODES, _OLDER_POOLING_FLAGS, strict=True)
        if config.fields.get(f"pooling_mode_{flag}")
    ]
    named = config.fields.get("pooling_mode", flagged or "mean")
    modes = tuple(map(str, named if isinstance(named, list) else [named]))
    if not modes or not MODES.keys() >= set(modes):
        raise config.error("pooling_mode", f"is not supported (supported: {', '.join(MODES)})")
    return Pooling(modes, config.flag("include_prompt", True))


def _module_weights(source: ModelSource, folder: str) -> Checkpoint:
    """Their names begin with the folder's, since a name is part of the packed weights' key."""
    files = [join(folder, name) for name in ("model.safetensors", "pytorch_model.bin")]
    if set(files).isdisjoint(source.files):
        raise ModelError(f"{source.name} has no {files[0]}.")
    return read_weights(source, *files).renamed(lambda name: f"{folder}/{name}")


def _dense(ops: Ops, config: Config, weights: Checkpoint, folder: str, inputs: int) -> Layer:
    outputs, activation = (
        config.size("out_features", most=MOST_WIDTH),
        _torch_activation(config, "activation_function", "Tanh"),
    )
    dense = precise_dense(ops, weights, f"{folder}/linear", outputs, inputs, activation, config.flag("bias", True))
    if not config.flag("use_residual", False):
        return dense
    bypass: Callable[[Tensor], Tensor] = np.asarray
    if inputs != outputs:
        bypass = precise_dense(ops, weights, f"{folder}/residual", outputs, inputs, has_bias=False)
    return lambda x: dense(x) + bypass(x)


def _score_activation(settings: Config, config: Config) -> Activation:
    """sentence-transformers has kept it in three places over the years."""
    for place in (settings, config.section("sentence_transformers")):
        if "activation_fn" in place:
            return _torch_activation(place, "activation_fn", "Sigmoid")
    usual = "Identity" if config.fields.get("problem_type") == "regression" else "Sigmoid"
    return _torch_activation(config, "sbert_ce_default_activation_function", usual)


def _torch_activation(config: Config, name: str, default: str) -> Activation:
    if (class_name := _short(str(config.fields.get(name, default)))) not in _TORCH_ACTIVATIONS:
        raise config.error(name, f"is not supported (supported: {', '.join(_TORCH_ACTIVATIONS)})")
    return _TORCH_ACTIVATIONS[class_name]


def _softmax(ops: Ops, logits: Tensor) -> Tensor:
    """e^x is the odds of its sigmoid, which is a kernel. NumPy's own depends on the CPU."""
    sigmoids = ops.activate(logits - logits.max(axis=1, keepdims=True), "sigmoid")
    weights = sigmoids / (1 - sigmoids)
    probabilities: Tensor = weights / weights.cumsum(axis=1)[:, -1:]
    return probabilities
