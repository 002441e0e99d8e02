"""What the settings of an engine name, told by content: a path can hold something else tomorrow."""

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.local_files import hash_of_files
from promptmill.models.own_code import hash_of_class
from promptmill.models.source import local_path, resolve_model, resolve_tokenizer

# A tokenizer may lie among a model's weights or a user's other files, which have no part in it.
_TOKENIZER_FILES = {
    *("tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json"),
    *("chat_template.jinja", "chat_template.json", "tokenizer.model", "vocab.json", "merges.txt"),
}


def weights_identity(settings: EngineSettings) -> str:
    return resolve_model(settings.model, settings.revision, settings.cache_dir, settings.adapter).identity


def text_and_code_identity(settings: EngineSettings) -> dict[str, str | None]:
    """By setting. A tokenizer from the hub goes by its name."""
    tokenizer = settings.tokenizer
    if tokenizer and local_path(tokenizer).exists():
        source = resolve_tokenizer(tokenizer)
        files = tuple(file for file in source.files if file in _TOKENIZER_FILES or file == source.named_file)
        tokenizer = hash_of_files(source.folder, files, settings.cache_dir.expanduser())
    return {"tokenizer": tokenizer, "model_class": settings.model_class and hash_of_class(settings.model_class)}


def paths_identity(settings: EngineSettings) -> dict[str, str | None]:
    """Changes when a file that the settings name does. It asks the hub nothing about a model without such files."""
    is_local = any(name and local_path(name).exists() for name in (settings.model, settings.adapter))
    return text_and_code_identity(settings) | {"model": weights_identity(settings) if is_local else None}
