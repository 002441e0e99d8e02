"""Builds an encoder's engine from its settings. A model that cannot be used raises ModelError."""

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.encoders.encoder import load_encoder
from promptmill.models.errors import ModelError
from promptmill.models.packed_folder import packed_folder
from promptmill.models.residency import lock_in_memory
from promptmill.models.source import ModelSource
from promptmill.worker.engine.encoding.engine import EncoderEngine


def load_encoder_engine(source: ModelSource, settings: EngineSettings) -> EncoderEngine:
    for name in ("adapter", "tokenizer"):
        if getattr(settings, name):
            raise ModelError(f"PROMPTMILL_{name.upper()} applies to language models, and {source.name} is an encoder.")
    threads, folder = settings.threads or 1, packed_folder(settings.cache_dir)
    encoder = load_encoder(source, settings.precision, settings.kernel, threads, folder)
    if settings.lock_memory:
        lock_in_memory(encoder.ops.resident)
    return EncoderEngine(encoder, source, settings)
