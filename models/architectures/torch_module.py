"""`--model-class`: the user's own torch module, which maps token ids to logits and keeps no state."""

import importlib
import inspect
import re
import sys
from argparse import Namespace
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from promptmill.models.architectures.base import Advance, Feed, Stateful
from promptmill.models.checkpoint import Checkpoint
from promptmill.models.config import MOST_TOKENS, Config
from promptmill.models.errors import ModelError, first_line
from promptmill.models.ops.interface import Ops, Tensor
from promptmill.models.own_code import hash_of_class
from promptmill.models.readers.pickle_files import load_pickle, state_dict_in, weights_of
from promptmill.models.readers.tokenizer_files import TOKENIZER_FILE, read_vocabulary
from promptmill.models.readers.weight_files import newest_step_file
from promptmill.models.source import ModelSource
from promptmill.models.text_format import SamplingDefaults, TextFormat
from promptmill.models.vocabulary import Vocabulary

_LIMIT_NAMES = ("seq_len", "max_seq_len")
_WHOLE_SETTINGS_NAMES = ("args", "config", "cfg")
_DEFAULTS = SamplingDefaults(max_tokens=64, temperature=0)


class TorchModule(Stateful):
    needs_torch = True
    shares_states = False  # a state is only the tokens so far, so sharing one would save nothing

    def __init__(self, source: ModelSource, class_name: str) -> None:
        super().__init__(source)
        if source.adapter:
            raise ModelError("An adapter cannot be merged into a module of your own (PROMPTMILL_MODEL_CLASS).")
        self._class_name = class_name
        self._path = source.path(_checkpoint_file(source))
        self._checkpoint = load_pickle(self._path)
        self._settings = _settings_in(self._checkpoint, self._path)
        config = Config(self._settings, f"`args` in {self._path}")
        self.context_tokens = config.size(
            next((name for name in _LIMIT_NAMES if name in config), "seq_len"), 2048, most=MOST_TOKENS
        )
        self.vocab_size = config.size("vocab_size", sys.maxsize)  # `build` finds out the true one
        self.notices.append(
            f"Slow path: {class_name} runs in fp32 on torch, one row at a time, "
            "and recomputes the whole text for every token."
        )

    def own_vocabulary(self) -> Vocabulary:
        return read_vocabulary(self.source, TOKENIZER_FILE, "rdv4_tokenizer.json")

    def text_format(self, tokenizer: ModelSource | None) -> TextFormat:
        """A bare tokenizer file means no chat format and no end token."""
        text = super().text_format(tokenizer)
        # The class decides answers as a template does, so a batch's pin and a recipe's cache must see it change.
        text = replace(text, template_source=text.template_source + hash_of_class(self._class_name))
        if "generation_config.json" not in self.source.files:
            text = replace(text, defaults=_DEFAULTS)
        start = text.vocabulary.id_of("[BOS]")
        return text if start is None else replace(text, start_token_id=start, adds_start_token=True)

    def build(self, ops: Ops) -> Advance:
        module = self._restored(self._constructed())

        @torch.inference_mode()
        def logits_of(token_ids: list[int]) -> Tensor:
            output = module(torch.tensor([token_ids]))
            logits: torch.Tensor = output[0] if isinstance(output, tuple | list) else getattr(output, "logits", output)
            if logits.shape[:-1] != (1, len(token_ids)):
                raise ValueError(f"it returns shape {list(logits.shape)} for ids of shape [1, {len(token_ids)}]")
            return logits[0].float().numpy()

        try:
            self.vocab_size = logits_of([0, 0][: self.context_tokens]).shape[1]
        except Exception as error:  # the user's code
            raise ModelError(
                f"{self._class_name} does not map ids [batch, length] to logits [batch, length, vocab]: "
                + first_line(error)
            ) from None

        def advance(feeds: list[Feed]) -> tuple[list[list[int]], Tensor]:
            texts = [(feed.state or []) + feed.token_ids for feed in feeds]
            logits = [np.empty((0, self.vocab_size), np.float32)]
            for text, feed in zip(texts, feeds, strict=True):
                if feed.logit_count:
                    logits.append(logits_of(text)[-feed.logit_count :].copy())  # a view would keep them all
            return texts, np.concatenate(logits)

        return advance

    def state_bytes(self, tokens: int) -> int:
        return 8 * tokens

    def _constructed(self) -> torch.nn.Module:
        module_class = _imported(self._class_name)
        try:
            return module_class(**_arguments_for(module_class, self._settings))
        except Exception as error:  # the user's code
            raise ModelError(
                f"{self._class_name} cannot be built from the `args` of {self._path}: {first_line(error)}"
            ) from None

    def _restored(self, module: torch.nn.Module) -> torch.nn.Module:
        stored = state_dict_in(self._checkpoint, self._path)
        state = {
            re.sub(r"(^|(?<=\.))_orig_mod\.", "", name): tensor for name, tensor in stored.items()
        }  # torch.compile
        weights = Checkpoint(weights_of(state, self._path), str(self._path))
        for name, tensor in module.state_dict().items():
            weights.take(name, *tensor.shape)
        weights.require_all_taken()
        module.float().load_state_dict(state)
        return module.eval()


def _checkpoint_file(source: ModelSource) -> str:
    pickles = [file for file in source.files if file.endswith((".pt", ".pth", ".ckpt", ".bin"))]
    file = source.named_file or (pickles[0] if len(pickles) == 1 else newest_step_file(source))
    if file is None:
        raise ModelError(f"{source.name} has {len(pickles)} PyTorch checkpoints. Give PROMPTMILL_MODEL one of them.")
    return file


def _settings_in(checkpoint: Any, path: Path) -> dict[str, Any]:
    settings = checkpoint.get("args", {}) if isinstance(checkpoint, Mapping) else {}
    settings = vars(settings) if isinstance(settings, Namespace) else settings
    if not isinstance(settings, Mapping):
        raise ModelError(f"`args` in {path} is a {type(settings).__name__}, not a mapping of settings.")
    return dict(settings)


def _imported(class_name: str) -> type[torch.nn.Module]:
    module_name, _, attribute = class_name.partition(":")
    if not module_name or not attribute:
        raise ModelError(f"PROMPTMILL_MODEL_CLASS is {class_name!r}, and must have the form module:Class.")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # last, so that no file there hides an installed package
    try:
        found = getattr(importlib.import_module(module_name), attribute)
    except Exception as error:  # importing runs the user's code
        raise ModelError(f"PROMPTMILL_MODEL_CLASS {class_name} cannot be imported: {first_line(error)}") from None
    if not (isinstance(found, type) and issubclass(found, torch.nn.Module)):
        raise ModelError(f"PROMPTMILL_MODEL_CLASS {class_name} is not a subclass of torch.nn.Module.")
    return found


def _arguments_for(module_class: type, settings: dict[str, Any]) -> dict[str, Any]:
    """The settings also hold the learning rate and the like, so a constructor gets those that it names."""
    parameters = inspect.signature(module_class).parameters
    limit = next((settings[name] for name in _LIMIT_NAMES if settings.get(name) is not None), None)
    offered = settings | dict.fromkeys(_WHOLE_SETTINGS_NAMES, Namespace(**settings))
    offered |= {} if limit is None else dict.fromkeys(_LIMIT_NAMES, limit)
    named = {n: offered[n] for n, p in parameters.items() if n in offered and p.kind is not p.VAR_POSITIONAL}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return settings | named if takes_any and module_class.__init__ is not torch.nn.Module.__init__ else named  # type: ignore[misc]
