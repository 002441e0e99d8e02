"""Finds the files that hold a model's weights, and reads each by its kind."""

import re
from collections.abc import Iterable
from pathlib import Path

from promptmill.models.adapter import merged
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.errors import ModelError
from promptmill.models.gguf.files import parts_of
from promptmill.models.readers.keras_files import keras_weights
from promptmill.models.readers.safetensors_files import safetensors_weights
from promptmill.models.source import ADAPTER_CONFIG, ModelSource
from promptmill.models.weight import Weight

_USUAL_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_RESEARCH_FILES = ("ckpt.weights.h5", "full_model.pt")
_STEP = re.compile(r"step[_-]?([0-9]+)", re.IGNORECASE)
STEP_RULE = "a .pt file such as step_1000.pt, with neither `config` nor `final` in its path"


def read_weights(source: ModelSource, *preferred: str) -> Checkpoint:
    """Reads the file that the user named, or else the first that is there of `preferred` and the usual files."""
    file = _main_file(source, preferred)
    files = _shards(source, file)
    origin = source.name if source.named_file or len(files) > 1 else f"{file} of {source.name}"
    weights = source.gguf.weights() if source.is_gguf else [w for file in files for w in _weights_in(source.path(file))]
    return Checkpoint(with_adapter(weights, source.adapter) if source.adapter else weights, origin)


def with_adapter(weights: Iterable[Weight], adapter: ModelSource) -> list[Weight]:
    return merged(weights, _weights_in(adapter.path(adapter_file(adapter))), adapter.config(ADAPTER_CONFIG))


def adapter_file(adapter: ModelSource) -> str:
    return _main_file(adapter, ("adapter_model.safetensors", "adapter_model.bin"))


def likely_weight_files(source: ModelSource) -> list[str]:
    """As far as can be told without fetching any. It is empty if only the architecture can tell."""
    others = [] if set(_USUAL_FILES) & set(source.files) else [newest_step_file(source), *_RESEARCH_FILES]
    try:
        return _shards(source, _main_file(source, filter(None, others)))
    except ModelError:  # loading will report it, in its place
        return []


def _main_file(source: ModelSource, preferred: Iterable[str]) -> str:
    candidates = (*preferred, *_USUAL_FILES)
    file = source.named_file or next((file for file in candidates if file in source.files), None)
    if file is None:
        raise ModelError(f"{source.name} has no weights: it lacks {candidates[0]}.")
    return file


def _shards(source: ModelSource, file: str) -> list[str]:
    if not file.endswith(".index.json"):
        return list(parts_of(file))
    shards = source.json(file).get("weight_map")
    if not isinstance(shards, dict):
        raise ModelError(f"{file} of {source.name} lacks `weight_map`.")
    return sorted(set(map(str, shards.values())))


def newest_step_file(source: ModelSource) -> str | None:
    """On a tie, the one that is listed last."""
    qualified = (file for file in source.files if file.endswith(".pt") and not re.search("config|final", file))
    steps = {int(match[1]): file for file in qualified if (match := _STEP.search(file))}
    return steps[max(steps)] if steps else None


def _weights_in(path: Path) -> Iterable[Weight]:
    if path.suffix == ".safetensors":
        return safetensors_weights(path)
    if path.suffix == ".h5":
        return keras_weights(path)
    from promptmill.models.readers.pickle_files import pickled_weights  # importing torch takes seconds

    return pickled_weights(path)
