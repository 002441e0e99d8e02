"""Tells an encoder from a language model, and what it gives. It reads no weights, and imports nothing heavy."""

import json
from typing import Literal

from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.models.config import Config
from promptmill.models.errors import ModelError
from promptmill.models.source import ModelSource

Task = Literal["embed", "classify", "score"]
MODULES_FILE = "modules.json"  # sentence-transformers' list of what a text goes through
_ONLY_ENCODERS = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "mpnet", "modernbert")
_CLASSIFIER, _MASKED = "ForSequenceClassification", "ForMaskedLM"
_OTHER_HEADS = ("ForTokenClassification", "ForQuestionAnswering", "ForMultipleChoice")


def is_encoder(source: ModelSource) -> bool:
    """Also of a family that cannot be loaded."""
    if source.is_gguf:
        return False
    config = source.config(optional=True)
    if MODULES_FILE in source.files or _class_name(config).endswith((_CLASSIFIER, _MASKED, *_OTHER_HEADS)):
        return True
    return config.fields.get("model_type") in _ONLY_ENCODERS and not config.fields.get("is_decoder")


def encoder_task(source: ModelSource) -> Task:
    if source.is_gguf:
        raise ModelError(f"{source.name} is a GGUF file, and only language models are read from those.")
    if not is_encoder(source):
        raise ModelError(f"{source.name} is a language model, not an encoder such as {DEFAULT_ENCODER}.")
    config = source.config(optional=True)
    if len(listed_modules(source)) > 1:
        return "embed"
    if _class_name(config).endswith(_OTHER_HEADS):
        raise ModelError(
            f"{source.name} is a {_class_name(config)}. Only encoders that give a vector, a class or a score for a "
            "whole text can run."
        )
    if not _class_name(config).endswith(_CLASSIFIER):
        return "embed"
    return "score" if len(labels_of(config)) == 1 else "classify"


def refuse_encoder(source: ModelSource) -> None:
    """For a model that is to write text."""
    if is_encoder(source):
        raise ModelError(f"{source.name} is an encoder, not a language model: it reads a text and writes none.")


def listed_modules(source: ModelSource) -> list[tuple[str, str]]:
    """Each module's class and folder, in order."""
    if MODULES_FILE not in source.files:
        return []
    try:
        return [(str(module["type"]), str(module["path"])) for module in json.loads(source.text(MODULES_FILE))]
    except (ValueError, RecursionError, TypeError, KeyError):
        raise ModelError(f"{MODULES_FILE} of {source.name} is no list of modules with a `type` and a `path`.") from None


def labels_of(config: Config) -> tuple[str, ...]:
    if not (names := config.section("id2label").fields):
        return tuple(f"LABEL_{index}" for index in range(config.size("num_labels", 2, most=2**20)))
    if names.keys() != set(map(str, range(len(names)))):
        raise config.error("id2label", "must number its labels from 0")
    return tuple(str(names[str(index)]) for index in range(len(names)))


def _class_name(config: Config) -> str:
    names = config.fields.get("architectures")
    return str(names[0]) if isinstance(names, list) and names else ""
