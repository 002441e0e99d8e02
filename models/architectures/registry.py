"""Finds the architecture of a model."""

from promptmill.models.architectures.base import Transformer
from promptmill.models.architectures.llama import Llama
from promptmill.models.errors import ModelError
from promptmill.models.source import ModelSource

_BY_MODEL_TYPE: dict[str, type[Transformer]] = {"llama": Llama}


def find_architecture(source: ModelSource) -> Transformer:
    model_type = source.json("config.json").get("model_type")
    if model_type not in _BY_MODEL_TYPE:
        raise ModelError(f"{source.name} is a {model_type!r} model. Supported: {', '.join(_BY_MODEL_TYPE)}.")
    return _BY_MODEL_TYPE[model_type](source)
