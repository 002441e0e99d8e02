"""What a model will take of this machine's disk and memory, judged from its files' sizes before any is fetched."""

import math
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from promptmill.core.errors import SetupError
from promptmill.core.settings import Settings
from promptmill.core.sizes import size_text
from promptmill.models.adapter import is_merged_embedding
from promptmill.models.architectures.registry import takes_slow_path
from promptmill.models.config import Config
from promptmill.models.encoders.recognition import is_encoder
from promptmill.models.errors import ModelError
from promptmill.models.gguf.files import named_bits
from promptmill.models.ops.choice import native_kernels
from promptmill.models.ops.packing import format_of, packed_bytes_per_weight
from promptmill.models.packed_folder import packed_folder
from promptmill.models.readers.safetensors_files import safetensors_weights
from promptmill.models.readers.weight_files import adapter_file, likely_weight_files, with_adapter
from promptmill.models.source import ModelSource
from promptmill.worker.cpus import memory_quota

_FLOAT_BYTES = 4
_LOOKED_UP = "embed_tokens_per_layer"


@dataclass(frozen=True)
class Needs:
    files: list[str]
    precision: str
    fetch_bytes: int
    packed_bytes: int  # 0 on torch, which keeps no packed file
    memory_bytes: int  # for the weights, in all the workers
    has_room_to_pack: bool  # otherwise each worker packs a copy of its own, in memory
    has_kv_cache: bool


class _Sizes(NamedTuple):
    packed_bytes: int
    float_weights: int  # those that each worker holds for itself


def check_needs(source: ModelSource, settings: Settings) -> Needs:
    """Raises SetupError if the model cannot fit."""
    files = [file for file in likely_weight_files(source) if file in source.files]
    config = Config({}, source.name) if source.is_gguf else source.config(optional=True)  # that would fetch the file
    only_reads = not settings.model_class and is_encoder(source)
    is_built_in = only_reads or not (settings.model_class or takes_slow_path(config, settings.trust_remote_code))
    precision = settings.precision if native_kernels() and is_built_in else "fp32"
    precision = "int8" if only_reads and precision == "int4" else precision
    fetch_bytes = _fetch_bytes(source, files)
    fetch_bytes += _fetch_bytes(source.adapter, [adapter_file(source.adapter)]) if source.adapter else 0
    sizes = _sizes_in_headers(source, files, precision) or _guessed_sizes(source, files, config, precision)
    packed_bytes = sizes.packed_bytes

    hub_folder, folder = _existing(source.folder), _existing(packed_folder(settings.cache_dir))
    if fetch_bytes > (free_bytes := shutil.disk_usage(hub_folder).free):
        raise SetupError(
            f"{source.name} needs {size_text(fetch_bytes)} of disk for its files, and {hub_folder} has only "
            f"{size_text(free_bytes)} free. Set HF_HOME to a folder with more room."
        )
    is_same_disk = hub_folder.stat().st_dev == folder.stat().st_dev
    has_room = packed_bytes + fetch_bytes * is_same_disk <= shutil.disk_usage(folder).free
    workers = settings.workers or 1
    memory_bytes = packed_bytes * (1 if has_room else workers) + workers * sizes.float_weights * _FLOAT_BYTES
    if memory_bytes > (total_bytes := _memory_bytes()):
        raise SetupError(
            f"{source.name} needs about {size_text(memory_bytes)} of memory for its weights in {precision}, and this "
            f"machine has {size_text(total_bytes)}. Choose a smaller model, or see PROMPTMILL_PRECISION."
        )
    return Needs(files, precision, fetch_bytes, packed_bytes, memory_bytes, has_room, not only_reads)


def describe_needs(needs: Needs, settings: Settings) -> str:
    disk = [f"{size_text(needs.fetch_bytes)} to download"] if needs.fetch_bytes else []
    if needs.packed_bytes and needs.has_room_to_pack:
        disk.append(f"about {size_text(needs.packed_bytes)} for packed weights")
    on_disk = f"Disk: {', and '.join(disk)}. " if disk else ""
    cache = f", and up to {size_text(settings.kv_memory)} of KV cache for each worker" if needs.has_kv_cache else ""
    memory = f"Memory: about {size_text(needs.memory_bytes)}{cache}."
    return f"Preparing {settings.model} in {needs.precision}. {on_disk}{memory}"


def _fetch_bytes(source: ModelSource, files: list[str]) -> int:
    return sum(source.size_bytes(file) for file in files if source.must_fetch(file))


def _sizes_in_headers(source: ModelSource, files: list[str], precision: str) -> _Sizes | None:
    """An adapter can untie the head from the embedding, and takes a 4-bit matrix that it changes to int8."""
    if not files or any(map(source.must_fetch, files)) or not (source.is_gguf or files[0].endswith(".safetensors")):
        return None
    in_files = (weight for file in files for weight in safetensors_weights(source.path(file)))
    weights = source.gguf.weights() if source.is_gguf else list(in_files)
    if source.adapter and not source.adapter.must_fetch(adapter_file(source.adapter)):
        with suppress(ModelError):  # loading will report it, if its own names for the tensors do not fit either
            weights = with_adapter(weights, source.adapter)
    counted = [(math.prod(weight.shape), weight) for weight in weights]
    if precision == "fp32":
        return _Sizes(0, sum(count for count, _ in counted))
    packed = (n * packed_bytes_per_weight(format_of(w, precision)) for n, w in counted if _LOOKED_UP not in w.name)
    return _Sizes(int(sum(packed)), sum(count for count, weight in counted if is_merged_embedding(weight)))


def _guessed_sizes(source: ModelSource, files: list[str], config: Config, precision: str) -> _Sizes:
    """It guesses low, so as not to refuse a model that fits."""
    is_packed = precision != "fp32"
    if source.is_gguf:
        bits = named_bits(files[0])
        weights = int(sum(map(source.size_bytes, files)) * 8 / bits)
        precision = precision if precision == "bf16" or bits >= 16 else "int4" if int(bits) == 4 else "int8"
    else:
        weights = sum(_weight_count(source, file, config) for file in files)
    packed_weights = max(0, weights - _looked_up_weights(config))
    return _Sizes(int(packed_weights * packed_bytes_per_weight(precision)), 0) if is_packed else _Sizes(0, weights)


def _weight_count(source: ModelSource, file: str, config: Config) -> int:
    fields = config.section("text_config").over(config.fields).fields
    is_halved = fields.get("dtype", fields.get("torch_dtype")) in ("bfloat16", "float16")
    return source.size_bytes(file) // (2 if is_halved else _FLOAT_BYTES)


def _looked_up_weights(config: Config) -> int:
    """Gemma 4's inputs for each layer, half of its smaller models, are read from the file a token at a time."""
    text = config.section("text_config").over(config.fields)
    names = ("vocab_size_per_layer_input", "hidden_size_per_layer_input", "num_hidden_layers")
    return math.prod(text.size(name, 0, least=0) for name in names) if names[1] in text else 0


def _existing(folder: Path) -> Path:
    return next(path for path in (folder.absolute(), *folder.absolute().parents) if path.exists())


def _memory_bytes() -> int:
    physical_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return min(physical_bytes, memory_quota() or physical_bytes)
