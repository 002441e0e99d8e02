"""Sam-large-2: a Llama in Keras 3 files, with GPT-2's tokenizer and a switch for reasoning."""

import re
from datetime import datetime
from functools import cached_property
from typing import Any

from promptmill.models.architectures.llama import EMBEDDING, HEAD, Llama
from promptmill.models.chat_template import Messages, TemplateRefusal, chatml, refuse_system_turns
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import Config
from promptmill.models.readers.tokenizer_files import TOKENIZER_FILE, read_vocabulary
from promptmill.models.readers.weight_files import read_weights
from promptmill.models.source import ModelSource, resolve_repository
from promptmill.models.text_format import SamplingDefaults, TextFormat, known_ids
from promptmill.models.vocabulary import REASONING_END, REASONING_START, Vocabulary
from promptmill.models.weight import Weight

WEIGHTS_FILE = "ckpt.weights.h5"
_SIZES = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
_BASE_TOKENIZER = "openai-community/gpt2"
_TURN_END, _ANSWER_END = "<|im_end|>", "<im end for model tun>"
_ADDED_TOKENS = ("<|im_start|>", _TURN_END, REASONING_START, REASONING_END, "<CONTINUE>", _ANSWER_END)
_SWITCH = "enable_thinking"
_DEFAULTS = SamplingDefaults(max_tokens=512, temperature=0.8, top_k=40, top_p=0.9, repetition_penalty=1.1)

# Keras writes to the first place, and reads from either.
_OUTER_LAYERS = {
    EMBEDDING: ["embed"],
    "model.norm.weight": ["layers/rms_norm", "norm"],
    HEAD: ["layers/dense", "lm_head"],
}
_BLOCK_LAYERS = {"input_layernorm": "pre_attn_norm", "post_attention_layernorm": "pre_ffn_norm", "o_proj": "out_proj"}


class Sam2(Llama):
    @cached_property
    def config(self) -> Config:
        """The authors' code reads only these fields, whatever else the file has."""
        written = self.source.config()
        written.divisor("num_attention_heads", of=written.size("hidden_size"))
        sizes = {name: written.size(name) for name in (*_SIZES, "max_position_embeddings")}
        return Config({**sizes, "rope_theta": written.positive("rope_theta"), "rms_norm_eps": 1e-5}, written.origin)

    @cached_property
    def weights(self) -> Checkpoint:
        return read_weights(self.source, WEIGHTS_FILE)

    def weight(self, name: str, *shape: int) -> Weight:
        paths = [f"{layer}/vars/0" for layer in _OUTER_LAYERS.get(name) or [_block_layer(name)]]
        path = next((path for path in paths if path in self.weights), paths[0])
        if name == EMBEDDING or len(shape) == 1:
            return self.weights.take(path, *shape)
        return self.weights.take(path, *reversed(shape)).transposed()

    def own_vocabulary(self) -> Vocabulary:
        has_own = TOKENIZER_FILE in self.source.files
        return read_vocabulary(self.source if has_own else resolve_repository(_BASE_TOKENIZER))

    def text_format(self, tokenizer: ModelSource | None) -> TextFormat:
        vocabulary = self.vocabulary(tokenizer).with_special_tokens(*_ADDED_TOKENS)
        text_ends = self.source.config().token_ids("eos_token_id") or [50256]

        def encode_chat(messages: Messages, _: datetime, variables: dict[str, Any]) -> list[int]:
            refuse_system_turns(messages)
            if variables.keys() - {_SWITCH} or not isinstance(reasons := variables.get(_SWITCH, False), bool):
                raise TemplateRefusal(f"its only variable is `{_SWITCH}`, which is true or false.")
            token_ids = vocabulary.encode(chatml(messages) + (REASONING_START if reasons else ""))
            return [token_id for token_id in token_ids if token_id not in text_ends]

        ends = known_ids(vocabulary, *text_ends, vocabulary.id_of(_TURN_END), vocabulary.id_of(_ANSWER_END))
        return TextFormat(vocabulary, encode_chat, ends, defaults=_DEFAULTS)


def _block_layer(llama_name: str) -> str:
    _, _, index, *_, layer, _ = llama_name.split(".")
    return re.sub("_0$", "", f"blocks/transformer_block_{index}") + "/" + _BLOCK_LAYERS.get(layer, layer)
