"""How a model reads and ends text: its vocabulary, chat template, end tokens and sampling defaults."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property, partial
from typing import Any

from promptmill.models.chat_template import ChatTemplate, Messages, TemplateRefusal
from promptmill.models.config import Config
from promptmill.models.errors import ModelError
from promptmill.models.plain_text import any_of, marked
from promptmill.models.source import ModelSource
from promptmill.models.thinking import Thinking, find_thinking
from promptmill.models.vocabulary import Vocabulary

# From a conversation, today's date and `chat_template_kwargs` to token ids. It may raise TemplateRefusal.
ChatEncoder = Callable[[Messages, datetime, dict[str, Any]], list[int]]
_TEMPLATE_FILE = "chat_template.jinja"
_LARGEST_TOP_K = 2**31 - 1  # the sampler's field has 32 bits
_PROBE = "probe"
_SAMPLE_DAY = datetime(2000, 1, 1)
_SAMPLE_CHAT = [{"role": "user", "content": "Hello"}]
# Settings of generation_config.json that transformers applies and Promptmill lacks, with the value that is off.
_LACKING_SETTINGS = {
    **dict.fromkeys(("no_repeat_ngram_size", "min_length", "min_new_tokens", "epsilon_cutoff", "eta_cutoff"), 0),
    **dict.fromkeys(("num_beams", "typical_p", "guidance_scale"), 1),
    **dict.fromkeys(("bad_words_ids", "sequence_bias", "stop_strings", "exponential_decay_length_penalty")),
}
_BRACKETED = re.compile(r"<.+>|\[.+\]")


@dataclass(frozen=True)
class SamplingDefaults:
    max_tokens: int | None = None  # None goes on to the end of the context
    temperature: float = 1
    top_k: int = 0
    top_p: float = 1
    min_p: float = 0
    repetition_penalty: float = 1
    # Never drawn, and not drawn first. They are no part of the repr, which stored digests depend on.
    suppressed_ids: frozenset[int] = field(default=frozenset(), repr=False)
    suppressed_first_ids: frozenset[int] = field(default=frozenset(), repr=False)


@dataclass(frozen=True)
class TextFormat:
    vocabulary: Vocabulary
    template: ChatEncoder | None
    end_token_ids: frozenset[int]
    start_token_id: int | None = None
    defaults: SamplingDefaults = field(default_factory=SamplingDefaults)
    adds_start_token: bool = False  # to raw text, although the tokenizer does not
    template_source: str = ""  # all that a template from a file is made of
    published: dict[str, str] = field(default_factory=dict, compare=False)  # its special tokens and template

    @cached_property
    def digest(self) -> str:
        """Changes with anything here that can change an answer."""
        facts = (self.template_source, self._sample_prompt({}), sorted(self.end_token_ids), self.start_token_id)
        described = repr((*facts, self.defaults, self.adds_start_token)) + self.vocabulary.tokenizer.to_str()
        if any(suppressed := [*map(sorted, (self.defaults.suppressed_ids, self.defaults.suppressed_first_ids))]):
            described += repr(suppressed)
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    @property
    def tokenizer_info(self) -> dict[str, Any]:
        """For clients, under the names of tokenizer_config.json."""
        spell = self.vocabulary.tokenizer.id_to_token
        info = {
            "tokenizer_class": "PreTrainedTokenizerFast",
            "eos_token": spell(min(self.end_token_ids)) if self.end_token_ids else None,
            **self.published,
        }
        start = None if self.start_token_id is None else spell(self.start_token_id)
        return info | {"bos_token": start} | ({"add_bos_token": True} if start and self.adds_start_token else {})

    @cached_property
    def thinking(self) -> Thinking:
        return find_thinking(self.vocabulary, self.template_source, self._sample_prompt)

    @cached_property
    def takes_later_system_turns(self) -> bool:
        """Many templates refuse any but the first, or leave them out."""
        first, later = ({"role": "system", "content": text} for text in ("Be brief.", _PROBE))
        with suppress(TemplateRefusal):
            if self.template:
                return _PROBE in self.vocabulary.decode(self.template([first, later, *_SAMPLE_CHAT], _SAMPLE_DAY, {}))
        return False

    def encode_text(self, text: str) -> list[int]:
        token_ids = self.vocabulary.encode(text, add_special_tokens=True)
        if self.adds_start_token and self.start_token_id is not None and token_ids[:1] != [self.start_token_id]:
            return [self.start_token_id, *token_ids]
        if token_ids[:2] == [self.start_token_id] * 2 and len(token_ids) > len(self.vocabulary.encode(text)):
            return token_ids[1:]  # the text spelled out the start token that the tokenizer adds
        return token_ids or ([] if self.start_token_id is None else [self.start_token_id])

    def encode_chat(self, messages: Messages, today: datetime, variables: dict[str, Any]) -> list[int]:
        """Only the template makes control tokens. In a message, their spelling is text."""
        assert self.template is not None
        others, assistant = self._control_patterns
        as_text = [
            {**m, "content": marked(assistant if m["role"] == "assistant" else others, m["content"])} for m in messages
        ]
        return self.template(as_text, today, variables)

    @cached_property
    def _control_patterns(self) -> list[re.Pattern[str]]:
        return list(map(any_of, self.control_tokens))

    @cached_property
    def control_tokens(self) -> tuple[frozenset[str], frozenset[str]]:
        """Of any turn, and of the assistant's, which may hold its reasoning."""
        tags, sample = set(self.vocabulary.reasoning_tags), self._sample_prompt({})
        # Some tokenizers do not call the tokens between turns special.
        added = (token.content for token in self.vocabulary.added.values())
        between_turns = {token for token in added if _BRACKETED.fullmatch(token) and token in sample}
        tokens = self.vocabulary.special | (between_turns - tags)
        return tokens, tokens - tags

    def _sample_prompt(self, variables: dict[str, Any]) -> str:
        with suppress(TemplateRefusal):
            if self.template:
                token_ids = self.template(_SAMPLE_CHAT, _SAMPLE_DAY, variables)
                return self.vocabulary.with_usual_tags(self.vocabulary.decode(token_ids))
        return ""


def read_text_format(model: ModelSource, tokenizer: ModelSource | None, vocabulary: Vocabulary) -> TextFormat:
    """From the files that transformers saves. A tokenizer that comes without settings gets the model's."""
    source = tokenizer if tokenizer and "tokenizer_config.json" in tokenizer.files else model
    settings = source.json("tokenizer_config.json", optional=True)
    special = _special_tokens(source.json("special_tokens_map.json", optional=True)) | _special_tokens(settings)
    generation = model.config("generation_config.json", optional=True)
    config = model.config(optional=True)
    places = (generation, config, config.section("text_config"))
    ends = next(filter(None, (place.token_ids("eos_token_id") for place in places)), [])
    if tokenizer and _TEMPLATE_FILE in tokenizer.files:
        source = tokenizer
    template = _template_text(source, settings.get("chat_template"))
    # llama.cpp adds the start token itself, so a GGUF file's template may leave it out.
    start_ids = vocabulary.encode("", add_special_tokens=True)[:1] if source.is_gguf else []
    rendered = ChatTemplate(template, special, source.name) if template else None
    return TextFormat(
        vocabulary,
        partial(_encode_rendered, vocabulary, rendered, start_ids) if rendered else None,
        # Some chat models list only their pretraining end token, and name the end of a turn in the tokenizer alone.
        known_ids(vocabulary, *ends, vocabulary.id_of(special.get("eos_token", ""))),
        vocabulary.id_of(special.get("bos_token", "")),
        _sampling_defaults(generation, vocabulary),
        template_source=f"{template}{sorted(special.items())}" if template else "",
        published=special | ({"chat_template": template} if template else {}),
    )


def lacking_settings(model: ModelSource) -> list[str]:
    generation = model.json("generation_config.json", optional=True)
    return [name for name, off in _LACKING_SETTINGS.items() if generation.get(name) and generation[name] != off]


def known_ids(vocabulary: Vocabulary, *token_ids: int | None) -> frozenset[int]:
    return frozenset(token_id for token_id in token_ids if token_id is not None and 0 <= token_id < vocabulary.size)


def _encode_rendered(
    vocabulary: Vocabulary,
    template: ChatTemplate,
    start_ids: list[int],
    messages: Messages,
    today: datetime,
    variables: dict[str, Any],
) -> list[int]:
    token_ids = vocabulary.encode(template.render(messages, today, variables))
    return token_ids if token_ids[: len(start_ids)] == start_ids else start_ids + token_ids


def _special_tokens(settings: dict[str, Any]) -> dict[str, str]:
    spelled = {name: value.get("content") if isinstance(value, dict) else value for name, value in settings.items()}
    return {name: text for name, text in spelled.items() if name.endswith("_token") and isinstance(text, str)}


def _template_text(source: ModelSource, embedded: Any) -> str | None:
    if _TEMPLATE_FILE in source.files:
        return source.text(_TEMPLATE_FILE)
    if not embedded:  # a model that also reads images may have it only in its processor's file
        embedded = source.json("chat_template.json", optional=True).get("chat_template")
    if isinstance(embedded, list) and all(isinstance(entry, dict) for entry in embedded):
        embedded = {str(entry.get("name")): entry.get("template") for entry in embedded}
    if isinstance(embedded, dict):
        embedded = embedded.get("default", embedded)
    if embedded and not isinstance(embedded, str):  # ignoring it would send a chat model raw prompts
        raise ModelError(
            f"tokenizer_config.json of {source.name} has a `chat_template` that is neither text "
            'nor a set of named templates with a "default".'
        )
    return embedded or None


def _sampling_defaults(generation: Config, vocabulary: Vocabulary) -> SamplingDefaults:
    usual = SamplingDefaults()
    return SamplingDefaults(
        max_tokens=generation.size("max_new_tokens") if "max_new_tokens" in generation else usual.max_tokens,
        temperature=generation.number("temperature", usual.temperature) if generation.flag("do_sample", True) else 0,
        top_k=min(generation.size("top_k", usual.top_k, least=-1), _LARGEST_TOP_K),
        top_p=generation.number("top_p", usual.top_p),
        min_p=generation.number("min_p", usual.min_p),
        repetition_penalty=generation.number("repetition_penalty", 0) or usual.repetition_penalty,
        suppressed_ids=known_ids(vocabulary, *generation.token_ids("suppress_tokens")),
        suppressed_first_ids=known_ids(vocabulary, *generation.token_ids("begin_suppress_tokens")),
    )
