"""Builds an engine from its settings. A model that cannot be used raises ModelError."""

import os

from promptmill.jobs.engine_settings import EngineSettings
from promptmill.models.architectures.base import Transformer
from promptmill.models.architectures.registry import find_architecture
from promptmill.models.errors import ModelError
from promptmill.models.ops.choice import choose_ops
from promptmill.models.residency import lock_in_memory
from promptmill.models.source import resolve_model
from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.engine import Engine
from promptmill.worker.engine.prompt import PromptEncoder
from promptmill.worker.engine.runner import LocalRunner, TransformerRunner

os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")  # its threads would compete with the kernels'


def load_engine(settings: EngineSettings) -> Engine:
    model, text = open_model(settings)
    return Engine(load_runner(model, text, settings), text, model.source.commit, settings)


def load_runner(model: Transformer, text: TextFormat, settings: EngineSettings) -> LocalRunner:
    threads = settings.threads or _usable_cpus()
    cache_dir = settings.cache_dir.expanduser() / "weights"
    ops = choose_ops(settings.precision, settings.kernel, threads, cache_dir, model.source.commit)
    runner = TransformerRunner(model, ops, text.vocabulary.size, settings)
    if settings.lock_memory:
        lock_in_memory(ops.resident)
    return runner


def load_prompt_encoder(settings: EngineSettings) -> PromptEncoder:
    """Reads no weights, so its context is the model's own, before any cap by the KV memory."""
    model, text = open_model(settings)
    return PromptEncoder(text, model.context_tokens)


def open_model(settings: EngineSettings) -> tuple[Transformer, TextFormat]:
    model = find_architecture(resolve_model(settings.model, settings.revision, settings.cache_dir))
    text = model.text_format(
        resolve_model(settings.tokenizer, None, settings.cache_dir) if settings.tokenizer else None
    )
    if text.vocabulary.size > model.vocab_size:
        raise ModelError(
            f"The tokenizer has {text.vocabulary.size} tokens, but {settings.model} has only {model.vocab_size}."
        )
    return model, text


def _usable_cpus() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
