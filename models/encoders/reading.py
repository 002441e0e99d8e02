"""How a model's files say that a text is to be read: the tokenizer, the prompts and the length."""

from tokenizers import Tokenizer, normalizers
from tokenizers.implementations.bert_wordpiece import BertWordPieceTokenizer

from promptmill.models.config import Config
from promptmill.models.encoders.families.base import Family
from promptmill.models.encoders.heads import SETTINGS_FILE
from promptmill.models.encoders.tokens import Reader
from promptmill.models.errors import ModelError, first_line
from promptmill.models.ops.interface import MOST_TEXT_TOKENS
from promptmill.models.readers.tokenizer_files import TOKENIZER_FILE, read_vocabulary
from promptmill.models.source import ModelSource
from promptmill.models.vocabulary import Vocabulary

_WORD_PIECES_FILE = "vocab.txt"
_LEAST_TOKENS = 8  # a pair's special tokens, and some text
_DOCUMENT_PROMPTS = ("document", "passage", "corpus")


def reader_of(source: ModelSource, family: Family) -> Reader:
    only_pieces = TOKENIZER_FILE not in source.files and _WORD_PIECES_FILE in source.files
    vocabulary = Vocabulary(_word_pieces(source)) if only_pieces else read_vocabulary(source)
    if vocabulary.size > family.vocab_size:
        raise ModelError(
            f"The tokenizer of {source.name} has {vocabulary.size} tokens, and the model only {family.vocab_size}."
        )
    tokenizer = vocabulary.tokenizer
    if _transformer_settings(source).flag("do_lower_case", False):
        tokenizer.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [tokenizer.normalizer])])
    return Reader(tokenizer, source.name)


def max_tokens_of(source: ModelSource, family: Family) -> int:
    stated = source.json("tokenizer_config.json", optional=True).get("model_max_length")
    usual = stated if type(stated) is int else family.context_tokens  # transformers writes 1e30 for no limit
    own = _transformer_settings(source).size("max_seq_length", usual, least=_LEAST_TOKENS)
    return min(own, family.context_tokens, MOST_TEXT_TOKENS)


def prompts_of(source: ModelSource) -> tuple[dict[str, str], str]:
    """By name, and the one for a text that names none."""
    settings = source.config(SETTINGS_FILE, optional=True)
    prompts = {name: str(prompt) for name, prompt in settings.section("prompts").fields.items()}
    if document := next((prompts[name] for name in _DOCUMENT_PROMPTS if prompts.get(name)), None):
        prompts["document"] = document
    return prompts, prompts.get(str(settings.fields.get("default_prompt_name")), "")


def _transformer_settings(source: ModelSource) -> Config:
    """Early releases named the file after the family."""
    files = (file for file in source.files if file.startswith("sentence_") and file.endswith("_config.json"))
    settings = source.config(next(files, "sentence_bert_config.json"), optional=True)
    settings.one_of("transformer_task", "feature-extraction", "sequence-classification")
    settings.one_of("processing_kwargs", {})
    for name in ("query_length", "document_length", "query_expansion"):
        settings.one_of(name, None)
    return settings


def _word_pieces(source: ModelSource) -> Tokenizer:
    config = source.config("tokenizer_config.json", optional=True)
    config.one_of(
        "tokenizer_class", "BertTokenizer", "BertTokenizerFast", "DistilBertTokenizer", "DistilBertTokenizerFast"
    )
    path = str(source.path(_WORD_PIECES_FILE))
    options = {
        "lowercase": config.flag("do_lower_case", True),
        "handle_chinese_chars": config.flag("tokenize_chinese_chars", True),
        "strip_accents": config.one_of("strip_accents", None, True, False),
    }
    try:
        return Tokenizer.from_str(BertWordPieceTokenizer.from_file(path, **options).to_str())
    except Exception as error:  # the library raises nothing narrower
        raise ModelError(
            f"{_WORD_PIECES_FILE} of {source.name} is no list of word pieces: {first_line(error)}"
        ) from None
