"""Any other causal model, run by the transformers library with its own cache."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from promptmill.models.architectures.base import Advance, Feed, Stateful
from promptmill.models.config import MOST_TOKENS
from promptmill.models.errors import ModelError, first_line
from promptmill.models.ops.interface import Ops, Tensor
from promptmill.models.readers.weight_files import read_weights, with_adapter
from promptmill.models.source import ModelSource
from promptmill.models.weight import Weight

_LIMIT_NAMES = ("max_position_embeddings", "n_positions", "max_seq_len", "seq_len", "context_length")
_CACHE_NAMES = ("cache", "past_key_values", "cache_params", "state")  # by the model and the library's version
_PROBE_TOKENS = 8
_MOST_STEPPED_TOKENS = 16  # beyond them, reading the whole text again is likely to be quicker


class State(NamedTuple):
    token_ids: list[int]
    cached_tokens: int
    cache: Any


class TransformersModel(Stateful):
    needs_torch = True
    shares_states = False  # the library changes a cache in place
    _model: Any
    _cache_name: str  # the argument that takes the cache; empty if there is none

    def __init__(self, source: ModelSource, trust_remote_code: bool) -> None:
        super().__init__(source)
        transformers.logging.set_verbosity_error()  # what it would warn of is checked here
        transformers.logging.disable_progress_bar()
        self._model_type = self.config.fields.get("model_type")
        self._where = {**source.for_transformers(), "trust_remote_code": trust_remote_code}
        if not trust_remote_code and "auto_map" in self.config and self._model_type not in transformers.CONFIG_MAPPING:
            raise ModelError(
                f"{source.name} is a {self._model_type!r} model that brings its own Python code. "
                "Read that code, and set PROMPTMILL_TRUST_REMOTE_CODE to run it."
            )
        with self._explained():
            text_config = transformers.AutoConfig.from_pretrained(**self._where).get_text_config()
            self.vocab_size = text_config.vocab_size
        limits = (getattr(text_config, name, None) for name in _LIMIT_NAMES)
        self.context_tokens = min(
            next((limit for limit in limits if isinstance(limit, int) and limit > 0), 2048), MOST_TOKENS
        )
        self.notices.append(
            f"Slow path: this {self._model_type} model runs through transformers, in fp32 and one row at a time."
        )

    def build(self, ops: Ops) -> Advance:
        if {"model.safetensors", "model.safetensors.index.json"} & set(self.source.files):
            read_weights(replace(self.source, adapter=None))  # it names a damaged file, which the library does not
        with self._explained():
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
                **self._where,
                dtype=torch.float32,
                weights_only=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # so that they are in the report
            )
        self._model, report = loaded
        self._require_exact_weights(report)
        if self.source.adapter:
            self._merge(self.source.adapter)
        self._parameters = inspect.signature(self._model.forward).parameters
        with self._explained():
            self._probe()

        def advance(feeds: list[Feed]) -> tuple[list[State], Tensor]:
            states, logits = zip(*map(self._advance_row, feeds), strict=True)
            return list(states), np.concatenate(logits)

        return advance

    def state_bytes(self, tokens: int) -> int:
        return self._fixed_bytes + self._token_bytes * tokens

    @torch.inference_mode()
    def copy_state(self, state: State) -> State | None:
        try:
            return copy.deepcopy(state)
        except Exception:  # the cache of remote code may hold anything
            return None

    def _advance_row(self, feed: Feed) -> tuple[State, Tensor]:
        """The few tokens of a label go one by one, which keeps the cache of their prompt."""
        state, rows = feed.state, []
        if not (
            state and state.cache is not None and 1 < feed.logit_count <= len(feed.token_ids) <= _MOST_STEPPED_TOKENS
        ):
            return self._call(feed)
        for token_id in feed.token_ids:
            state, logits = self._call(Feed(state, [token_id], 1))
            rows.append(logits)
        return state, np.concatenate(rows[-feed.logit_count :])

    @torch.inference_mode()
    def _call(self, feed: Feed) -> tuple[State, Tensor]:
        """Calls the model as `generate` does, on a whole prompt or on one more token: not every cache allows more."""
        token_ids, cached_tokens, cache = feed.state or State([], 0, None)
        token_ids = token_ids + feed.token_ids
        if not feed.logit_count:
            return State(token_ids, cached_tokens, cache), np.empty((0, self.vocab_size), np.float32)
        if cache is None or len(token_ids) > cached_tokens + 1:
            cached_tokens, cache = 0, None
        offered = {"use_cache": bool(self._cache_name), "logits_to_keep": feed.logit_count, self._cache_name: cache}
        options = {name: value for name, value in offered.items() if name in self._parameters}
        output = self._model(input_ids=torch.tensor([token_ids[cached_tokens:]]), **options)
        cache = next((output[name] for name in _CACHE_NAMES if name in output), None) if self._cache_name else None
        return State(token_ids, len(token_ids), cache), output.logits[0, -feed.logit_count :].float().numpy().copy()

    def _probe(self) -> None:
        """Measures the cache, and does without one that changes the answer."""
        token_ids = [index % self.vocab_size for index in range(min(_PROBE_TOKENS, self.context_tokens))]
        self._cache_name = ""
        _, expected = self._advance_row(Feed(None, token_ids, 1))
        self.vocab_size = expected.shape[1]
        self._cache_name = next((name for name in _CACHE_NAMES if name in self._parameters), "")
        try:
            state, _ = self._advance_row(Feed(None, token_ids[:-1], 1))
            self._fixed_bytes = _tensor_bytes(state.cache, set())
            state, logits = self._advance_row(Feed(state, token_ids[-1:], 1))
            self._token_bytes = _tensor_bytes(state.cache, set()) - self._fixed_bytes
            works = state.cache is not None and np.allclose(logits, expected, rtol=1e-3, atol=1e-3)
        except Exception:  # remote code is often written for another version of the library's cache
            works = False
        if not works:
            self._cache_name, self._fixed_bytes, self._token_bytes = "", 0, 8
            self.notices.append("The model has no working cache, so the whole text is recomputed for every token.")

    def _merge(self, adapter: ModelSource) -> None:
        parameters = self._model.named_parameters(remove_duplicate=False)
        base = {name: Weight(name, tuple(tensor.shape), tensor.detach().numpy) for name, tensor in parameters}
        for weight in with_adapter(base.values(), adapter):
            if weight is not base.get(weight.name, weight):
                module, _, name = weight.name.rpartition(".")
                setattr(self._model.get_submodule(module), name, torch.nn.Parameter(torch.from_numpy(weight.floats())))

    def _require_exact_weights(self, report: dict[str, Any]) -> None:
        """The library would fill the gaps with random values."""
        faults = {
            "lacks the tensor": report["missing_keys"],
            "has the wrong shape for the tensor": [name for name, *_ in report["mismatched_keys"]],
            "has a tensor that its architecture does not use:": report["unexpected_keys"],
        }
        for fault, names in faults.items():
            if names:
                raise ModelError(f"{self.source.name} {fault} {min(names)}.")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the library and remote code raise anything
            raise ModelError(
                f"{self.source.name} is a {self._model_type!r} model, which is not built in, "
                f"and transformers cannot run it: {first_line(error)}"
            ) from None


def _tensor_bytes(value: Any, seen: set[int]) -> int:
    if id(value) in seen or isinstance(value, torch.nn.Module | type):
        return 0
    seen.add(id(value))
    if isinstance(value, torch.Tensor):
        return value.nbytes
    members = value if isinstance(value, dict | list | tuple) else getattr(value, "__dict__", {})
    return sum(_tensor_bytes(member, seen) for member in (members.values() if isinstance(members, dict) else members))
