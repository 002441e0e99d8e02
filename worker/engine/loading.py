"""Builds an engine from its settings. A model that cannot be used raises ModelError."""

from dataclasses import replace

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.adapter import require_mergeable
from promptmill.models.architectures.base import Stateful
from promptmill.models.architectures.registry import Model, find_architecture
from promptmill.models.encoders.recognition import refuse_encoder
from promptmill.models.errors import ModelError
from promptmill.models.ops.choice import choose_ops
from promptmill.models.ops.interface import Ops
from promptmill.models.packed_folder import packed_folder
from promptmill.models.readers.tokenizer_files import TOKENIZER_FILE
from promptmill.models.residency import lock_in_memory
from promptmill.models.source import ADAPTER_CONFIG, resolve_model, resolve_tokenizer
from promptmill.models.text_format import TextFormat, lacking_settings
from promptmill.worker.cpus import allowed_cpus
from promptmill.worker.engine.engine import LanguageEngine
from promptmill.worker.engine.layer_stack import LayerStack
from promptmill.worker.engine.prompt import PromptEncoder
from promptmill.worker.engine.runner import LocalRunner, TransformerRunner
from promptmill.worker.engine.stateful_runner import StatefulRunner


def load_engine(settings: EngineSettings) -> LanguageEngine:
    model, text = open_model(settings)
    return LanguageEngine(load_runner(model, text, settings), text, model.source, settings)


def load_runner(model: Model, text: TextFormat, settings: EngineSettings) -> LocalRunner:
    precision = "fp32" if isinstance(model, Stateful) and model.needs_torch else settings.precision
    ops = open_ops(model, precision, settings)
    runner: LocalRunner
    if isinstance(model, Stateful):
        runner = StatefulRunner(model, ops, text.vocabulary.size, settings)
        _require_row_for_each_token(model, text)  # some know their size only once they are built
    else:
        runner = TransformerRunner(model, ops, text.vocabulary.size, settings)
    ops.notices += model.notices
    if settings.lock_memory:
        lock_in_memory(ops.resident)
    return runner


def pack_weights(settings: EngineSettings) -> None:
    """Builds the layers of a model on the fast path, only so that a worker finds their weights packed."""
    model, _ = open_model(settings)
    ops = open_ops(model, settings.precision, settings.model_copy(update={"threads": 1}))
    if isinstance(model, Stateful):
        model.build(ops)
        ops.prepare()
    else:
        LayerStack(model, ops, range(model.layer_count), settings.kv_memory)


def load_prompt_encoder(settings: EngineSettings) -> PromptEncoder:
    """Builds no layers, so its context is the model's own, before any cap by the KV memory."""
    model, text = open_model(settings)
    return PromptEncoder(text, model.context_tokens)


def open_model(settings: EngineSettings) -> tuple[Model, TextFormat]:
    source = resolve_model(settings.model, settings.revision, settings.cache_dir, settings.adapter)
    tokenizer = resolve_tokenizer(settings.tokenizer) if settings.tokenizer else None
    if source.adapter:
        require_mergeable(source.adapter.config(ADAPTER_CONFIG))
        if tokenizer is None and TOKENIZER_FILE in source.adapter.files:  # it was trained with that one's template
            tokenizer = replace(source.adapter, named_file=None)
    if settings.model_class is None:
        refuse_encoder(source)
    model = find_architecture(source, settings.model_class, settings.trust_remote_code)
    text = model.text_format(tokenizer)
    _require_row_for_each_token(model, text)
    if source.is_gguf:
        model.notices += source.gguf.notices(settings.precision)
    if ADAPTER_CONFIG in source.files and not source.adapter:  # the weights beside it may be merged already
        model.notices.append(f"{source.name} also holds an adapter, which is used only if PROMPTMILL_ADAPTER names it.")
    if lacking := lacking_settings(source):
        model.notices.append(
            f"generation_config.json of {source.name} has settings without effect: {', '.join(lacking)}."
        )
    if source.may_lack("generation_config.json"):
        model.notices.append(
            f"The hub's cache has no generation_config.json of {source.name}, so the usual sampling defaults apply. "
            f"If the model has one, get it with: hf download {source.name} --revision {source.commit}"
        )
    return model, text


def open_ops(model: Model, precision: str, settings: EngineSettings) -> Ops:
    threads = settings.threads or len(allowed_cpus())
    return choose_ops(precision, settings.kernel, threads, packed_folder(settings.cache_dir), model.source.identity)


def _require_row_for_each_token(model: Model, text: TextFormat) -> None:
    if text.vocabulary.size > model.vocab_size:
        raise ModelError(
            f"The tokenizer has {text.vocabulary.size} tokens, but {model.source.name} has only {model.vocab_size}."
        )
