"""Finds the files that hold a model's weights, and reads each by its kind."""

import re
from collections.abc import Iterable
from pathlib import Path

from promptmill.models.checkpoint import Checkpoint
from promptmill.models.errors import ModelError
from promptmill.models.readers.keras_files import keras_weights
from promptmill.models.readers.safetensors_files import safetensors_weights
from promptmill.models.source import ModelSource
from promptmill.models.weight import Weight

_USUAL_FILES = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)
_STEP = re.compile(r"step[_-]?([0-9]+)", re.IGNORECASE)
STEP_RULE = "a .pt file such as step_1000.pt, with neither `config` nor `final` in its path"


def read_weights(source: ModelSource, *preferred: str) -> Checkpoint:
    """Reads the file that the user named, or else the first that is there of `preferred` and the usual files."""
    candidates = (*preferred, *_USUAL_FILES)
    file = source.named_file or next((file for file in candidates if file in source.files), None)
    if file is None:
        raise ModelError(f"{source.name} has no weights: it lacks {candidates[0]}.")
    files = [file]
    if file.endswith(".index.json"):
        shards = source.json(file).get("weight_map")
        if not isinstance(shards, dict):
            raise ModelError(f"{file} of {source.name} lacks `weight_map`.")
        files = sorted(set(map(str, shards.values())))
    origin = source.name if source.named_file or len(files) > 1 else f"{file} of {source.name}"
    return Checkpoint((weight for file in files for weight in _weights_in(source.path(file))), origin)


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
