"""Finds and reads a tokenizer."""

from importlib.util import find_spec

from promptmill.models.errors import ModelError, first_line
from promptmill.models.source import ModelSource
from promptmill.models.vocabulary import Vocabulary

TOKENIZER_FILE = "tokenizer.json"
_OLDER_FILES = {"tokenizer.model", "vocab.json"}


def read_vocabulary(source: ModelSource, *names: str) -> Vocabulary:
    """`names` are what the file may be called, best first, if not just tokenizer.json."""
    if source.is_gguf:
        return Vocabulary(source.gguf.tokens.tokenizer())
    names = names or (TOKENIZER_FILE,)
    for name in names:
        if name in source.files:
            return Vocabulary.from_json(source.text(name), f"{name} of {source.name}")
    if _OLDER_FILES.isdisjoint(source.files):
        raise ModelError(f"{source.name} has no {names[0]}. Name a tokenizer with PROMPTMILL_TOKENIZER.")
    return _converted(source)


def read_users_vocabulary(source: ModelSource) -> Vocabulary:
    """The one given as --tokenizer."""
    if source.named_file is None:
        return read_vocabulary(source)
    return Vocabulary.from_json(source.text(source.named_file), source.name)


def _converted(source: ModelSource) -> Vocabulary:
    problem = f"{source.name} has a tokenizer in an older format, and no {TOKENIZER_FILE}"
    if find_spec("transformers") is None:
        raise ModelError(f"{problem}. Converting it needs an extra: pip install 'promptmill[transformers]'")
    from transformers import AutoTokenizer

    try:
        tokenizer = AutoTokenizer.from_pretrained(**source.for_transformers(), trust_remote_code=False)
        return Vocabulary(tokenizer.backend_tokenizer)
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(f"{problem}, and transformers cannot convert it: {first_line(error)}") from None
