"""Presents a GGUF file as the settings, tokenizer and tensors that transformers would have saved."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from promptmill.models.blocks import KEPT_FORMATS
from promptmill.models.gguf.configs import read_config
from promptmill.models.gguf.header import read_header
from promptmill.models.gguf.tensors import original_weights
from promptmill.models.gguf.tokenizer import Tokens
from promptmill.models.weight import Weight

_SAMPLING = {
    "temp": "temperature",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "penalty_repeat": "repetition_penalty",
}


class GgufModel:
    def __init__(self, parts: Sequence[Path], name: str) -> None:
        self._name = name
        self._header = read_header(parts, name)
        self._config = read_config(self._header)

    @cached_property
    def tokens(self) -> Tokens:
        return Tokens(self._header)

    def json(self, file: str) -> dict[str, Any]:
        """What this file would have held beside the original weights."""
        if file == "tokenizer_config.json":
            template = self._header.fields.fields.get("tokenizer.chat_template")
            return {**self.tokens.special_tokens(), "chat_template": template}
        if file == "generation_config.json":
            sampling = self._header.section("general.sampling.").fields
            defaults = {field: sampling[key] for key, field in _SAMPLING.items() if key in sampling}
            suppressed = self._header.fields.fields.get("tokenizer.ggml.suppress_tokens")
            return {**defaults, "eos_token_id": self.tokens.end_ids(), "suppress_tokens": suppressed}
        return self._config if file == "config.json" else {}

    def weights(self) -> list[Weight]:
        return original_weights(self._header, self._config)

    def notices(self, precision: str) -> list[str]:
        quantised = (self._header.kinds[name] for name, weight in self._header.tensors.items() if weight.format)
        others = Counter(kind for kind in quantised if kind not in KEPT_FORMATS)
        if not others or precision not in ("int8", "int4"):
            return []
        counts = ", ".join(f"{count} in {kind}" for kind, count in sorted(others.items()))
        return [f"{self._name} has tensors of types without a kernel ({counts}). They run in int8, which is larger."]
