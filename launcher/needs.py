"""What a model will take of this machine's disk and memory, judged from its files' sizes before any is fetched."""

import math
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from promptmill.jobs.core.errors import SetupError
from promptmill.jobs.core.settings import Settings
from promptmill.jobs.core.sizes import size_text
from promptmill.models.architectures.registry import takes_slow_path
from promptmill.models.config import Config
from promptmill.models.gguf.files import named_bits
from promptmill.models.ops.choice import native_kernels
from promptmill.models.ops.packing import format_of, packed_bytes_per_weight
from promptmill.models.packed_folder import packed_folder
from promptmill.models.readers.safetensors_files import safetensors_weights
from promptmill.models.readers.weight_files import likely_weight_files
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


def check_needs(source: ModelSource, settings: Settings) -> Needs:
    """Raises SetupError if the model cannot fit."""
    files = [file for file in likely_weight_files(source) if file in source.files]
    config = Config({}, source.name) if source.is_gguf else source.config(optional=True)  # that would fetch the file
    is_native = (
        native_kernels() and not settings.model_class and not takes_slow_path(config, settings.trust_remote_code)
    )
    precision = settings.precision if is_native else "fp32"
    fetch_bytes = sum(source.size_bytes(file) for file in files if source.must_fetch(file))
    weights, packed_bytes = _weights_and_packed_bytes(source, files, config, precision)

    hub_folder, folder = _existing(source.folder), _existing(packed_folder(settings.cache_dir))
    if fetch_bytes > (free_bytes := shutil.disk_usage(hub_folder).free):
        raise SetupError(
            f"{source.name} needs {size_text(fetch_bytes)} of disk for its files, and {hub_folder} has only "
            f"{size_text(free_bytes)} free. Set HF_HOME to a folder with more room."
        )
    is_same_disk = hub_folder.stat().st_dev == folder.stat().st_dev
    has_room = packed_bytes + fetch_bytes * is_same_disk <= shutil.disk_usage(folder).free
    copies = 1 if packed_bytes and has_room else settings.workers or 1
    memory_bytes = copies * (packed_bytes if precision != "fp32" else weights * _FLOAT_BYTES)
    if memory_bytes > (total_bytes := _memory_bytes()):
        raise SetupError(
            f"{source.name} needs about {size_text(memory_bytes)} of memory for its weights in {precision}, and this "
            f"machine has {size_text(total_bytes)}. Choose a smaller model, or see PROMPTMILL_PRECISION."
        )
    return Needs(files, precision, fetch_bytes, packed_bytes, memory_bytes, has_room)


def describe_needs(needs: Needs, settings: Settings) -> str:
    disk = [f"{size_text(needs.fetch_bytes)} to download"] if needs.fetch_bytes else []
    if needs.packed_bytes and needs.has_room_to_pack:
        disk.append(f"about {size_text(needs.packed_bytes)} for packed weights")
    on_disk = f"Disk: {', and '.join(disk)}. " if disk else ""
    return (
        f"Preparing {settings.model} in {needs.precision}. {on_disk}Memory: about {size_text(needs.memory_bytes)}, "
        f"and up to {size_text(settings.kv_memory)} of KV cache for each worker."
    )


def _weights_and_packed_bytes(source: ModelSource, files: list[str], config: Config, precision: str) -> tuple[int, int]:
    """Without the headers it has to guess, and guesses low, so as not to refuse a model that fits."""
    is_packed = precision != "fp32"
    if files and not any(map(source.must_fetch, files)) and (source.is_gguf or files[0].endswith(".safetensors")):
        in_files = (weight for file in files for weight in safetensors_weights(source.path(file)))
        stored = source.gguf.weights() if source.is_gguf else in_files
        sizes = [(math.prod(weight.shape), weight) for weight in stored]
        packed = (n * packed_bytes_per_weight(format_of(w, precision)) for n, w in sizes if _LOOKED_UP not in w.name)
        return sum(count for count, _ in sizes), int(sum(packed)) if is_packed else 0
    if source.is_gguf:
        bits = named_bits(files[0])
        weights = int(sum(map(source.size_bytes, files)) * 8 / bits)
        precision = precision if precision == "bf16" or bits >= 16 else "int4" if int(bits) == 4 else "int8"
    else:
        weights = sum(_weight_count(source, file, config) for file in files)
    packed_weights = max(0, weights - _looked_up_weights(config))
    return weights, int(packed_weights * packed_bytes_per_weight(precision)) if is_packed else 0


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
