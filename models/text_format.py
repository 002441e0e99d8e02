"""How a model reads and ends text: its vocabulary, chat template, end tokens and sampling defaults."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from promptmill.models.chat_template import ChatTemplate
from promptmill.models.config import Config
from promptmill.models.source import ModelSource
from promptmill.models.vocabulary import Vocabulary


@dataclass(frozen=True)
class SamplingDefaults:
    max_tokens: int | None = None  # None goes on to the end of the context
    temperature: float = 1
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1


@dataclass(frozen=True)
class TextFormat:
    vocabulary: Vocabulary
    template: ChatTemplate | None
    end_token_ids: frozenset[int]
    start_token_id: int | None = None
    defaults: SamplingDefaults = field(default_factory=SamplingDefaults)

    def encode_text(self, text: str) -> list[int]:
        token_ids = self.vocabulary.encode(text, add_special_tokens=True)
        if token_ids[:2] == [self.start_token_id] * 2 and len(token_ids) > len(self.vocabulary.encode(text)):
            return token_ids[1:]  # the text spelled out the start token that the tokenizer adds
        return token_ids or ([] if self.start_token_id is None else [self.start_token_id])

    def encode_chat(self, messages: list[dict[str, str]], today: datetime, variables: dict[str, Any]) -> list[int]:
        assert self.template is not None
        return self.vocabulary.encode(self.template.render(messages, today, variables))  # it writes any start token


def read_text_format(source: ModelSource) -> TextFormat:
    """From the files that transformers saves."""
    vocabulary = Vocabulary.from_json(source.text("tokenizer.json"), f"tokenizer.json of {source.name}")
    settings = source.json("tokenizer_config.json", optional=True)
    special = _special_tokens(source.json("special_tokens_map.json", optional=True)) | _special_tokens(settings)
    generation = source.json("generation_config.json", optional=True)
    listed = generation.get("eos_token_id", source.json("config.json", optional=True).get("eos_token_id"))
    # Some chat models list only their pretraining end token, and name the end of a turn in the tokenizer alone.
    ends = [*(listed if isinstance(listed, list) else [listed]), vocabulary.id_of(special.get("eos_token", ""))]
    template = _template_text(source, settings.get("chat_template"))
    return TextFormat(
        vocabulary,
        ChatTemplate(template, special, source.name) if template else None,
        frozenset(end for end in ends if isinstance(end, int) and 0 <= end < vocabulary.size),
        vocabulary.id_of(special.get("bos_token", "")),
        _sampling_defaults(Config(generation, f"generation_config.json of {source.name}")),
    )


def _special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    spelled = {name: value.get("content") if isinstance(value, dict) else value for name, value in settings.items()}
    return {name: text for name, text in spelled.items() if name.endswith("_token") and isinstance(text, str)}


def _template_text(source: ModelSource, embedded: Any) -> str | None:
    if "chat_template.jinja" in source.files:
        return source.text("chat_template.jinja")
    if isinstance(embedded, list):
        embedded = {entry.get("name"): entry.get("template") for entry in embedded}.get("default")
    return embedded if isinstance(embedded, str) else None


def _sampling_defaults(generation: Config) -> SamplingDefaults:
    usual = SamplingDefaults()
    given = generation.fields
    return SamplingDefaults(
        max_tokens=generation.size("max_new_tokens") if "max_new_tokens" in given else usual.max_tokens,
        temperature=generation.number("temperature", usual.temperature) if generation.flag("do_sample", True) else 0,
        top_k=generation.size("top_k") if given.get("top_k", -1) not in (-1, 0) else usual.top_k,
        top_p=generation.number("top_p", usual.top_p),
        min_p=generation.number("min_p", usual.min_p),
        repetition_penalty=generation.number("repetition_penalty", 0) or usual.repetition_penalty,
    )
