"""A loaded encoder. It reads each text once, and gives a vector, each label's probability, or a score."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from promptmill.models.encoders.blocks import BlockRunner
from promptmill.models.encoders.families.base import Family
from promptmill.models.encoders.families.bert import Bert, DistilBert, Roberta
from promptmill.models.encoders.families.modernbert import ModernBert
from promptmill.models.encoders.families.mpnet import MpNet
from promptmill.models.encoders.families.qwen3 import Qwen3Encoder
from promptmill.models.encoders.heads import check_modules, classifying_head, embedding_head, unit_length
from promptmill.models.encoders.reading import max_tokens_of, prompts_of, reader_of
from promptmill.models.encoders.recognition import MODULES_FILE, encoder_task, labels_of
from promptmill.models.encoders.tokens import Text, Tokens
from promptmill.models.errors import ModelError
from promptmill.models.ops.choice import choose_ops
from promptmill.models.ops.interface import Ops, Tensor
from promptmill.models.source import ModelSource, fully_listed

_BY_MODEL_TYPE: dict[str, Callable[[ModelSource], Family]] = {
    "bert": Bert,
    "distilbert": DistilBert,
    "roberta": Roberta,
    "xlm-roberta": Roberta,
    "camembert": Roberta,
    "mpnet": MpNet,
    "modernbert": ModernBert,
    "qwen3": Qwen3Encoder,
}
_USUAL_PROMPTS = ("query", "document")  # a model that has none for these needs none


def load_encoder(source: ModelSource, precision: str, kernel: str | None, threads: int, cache_dir: Path) -> "Encoder":
    if source.may_lack(MODULES_FILE):  # another library filled the cache, with only the files that it reads
        source = fully_listed(source)
    ops = choose_ops("int8" if precision == "int4" else precision, kernel, threads, cache_dir, source.identity)
    if precision == "int4":
        ops.notices.append(f"{source.name} runs in int8: 4 bits would make an encoder worse, and no faster.")
    return Encoder(source, ops)


class Encoder:
    """`tokenize` may be called while another thread is in `run`, which takes one caller at a time."""

    def __init__(self, source: ModelSource, ops: Ops) -> None:
        self.task = encoder_task(source)
        check_modules(source)
        family = _family_of(source)
        self.ops, self.precision, self.kernel, self.notices = ops, ops.precision, ops.kernel, ops.notices
        self.labels = labels_of(family.config) if self.task == "classify" else ()
        self.max_tokens = max_tokens_of(source, family)
        self.prompts, self._default_prompt = prompts_of(source)
        self._reader = reader_of(source, family)
        self.tokenizer = self._reader.tokenizer

        embed, layers = family.embed(ops), family.layers(ops)
        self.multiply_adds_per_token = family.multiply_adds_per_token
        self._head = head = (embedding_head if self.task == "embed" else classifying_head)(source, family, ops)
        self.dimensions, self.normalised, self.squashes_scores = head.dimensions, head.normalised, head.squashes
        if self.task == "embed":
            family.weights.ignore("*classifier.*", "model.score.*")  # left from an earlier training
        family.weights.require_all_taken()
        ops.prepare(context_tokens=self.max_tokens)
        self._runner = BlockRunner(ops, embed, layers, head.pooling, family.width, self.max_tokens)

    def tokenize(self, texts: Sequence[Text], prompt: str | None = None) -> list[Tokens]:
        """Cuts nothing. `prompt` is the name of one of `prompts`."""
        if prompt not in (None, *_USUAL_PROMPTS, *self.prompts):
            names = ", ".join(dict.fromkeys([*_USUAL_PROMPTS, *self.prompts]))
            raise ValueError(f"The model has no prompt named {prompt!r}. It has: {names}.")
        return self._reader.tokenize(texts, self._default_prompt if prompt is None else self.prompts.get(prompt, ""))

    def truncated(self, tokens: Tokens) -> Tokens:
        return tokens.truncated(self.max_tokens)

    def windows(self, tokens: Tokens) -> list[Tokens]:
        return tokens.windows(self.max_tokens)

    def run(self, sequences: Sequence[Tokens]) -> Tensor:
        """A row for each sequence, whose bits depend neither on the others nor on the number of threads."""
        for length in map(len, sequences):
            if not 0 < length <= self.max_tokens:
                raise ValueError(f"A text has {length} tokens, and the model reads from 1 to {self.max_tokens}.")
        if not sequences:
            return np.empty((0, self.dimensions), np.float32)
        return np.ascontiguousarray(self._head(self._runner.pooled(sequences)))

    def combined(self, results: Tensor) -> Tensor:
        """Of one text's windows, which are of about one length: their mean, or their best score."""
        combined: Tensor = results.max(axis=0) if self.task == "score" else results.mean(axis=0)
        return unit_length(self.ops, self.dimensions)(combined[None])[0] if self.normalised else combined


def _family_of(source: ModelSource) -> Family:
    model_type = str(source.config().fields.get("model_type"))
    if model_type not in _BY_MODEL_TYPE:
        raise ModelError(f"{source.name} is a {model_type!r} encoder. Built in: {', '.join(sorted(_BY_MODEL_TYPE))}.")
    if "auto_map" in source.config():  # such code may attend or pool otherwise, with the same tensors
        raise ModelError(f"{source.name} names code of its own in `auto_map`, which is not run for an encoder.")
    return _BY_MODEL_TYPE[model_type](source)
