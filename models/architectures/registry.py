"""Finds the architecture of a model."""

from importlib.metadata import EntryPoint, entry_points
from importlib.util import find_spec

from promptmill.models.architectures import sam2
from promptmill.models.architectures.base import Stateful, Transformer
from promptmill.models.architectures.codva2 import CodVa2
from promptmill.models.architectures.gemma3 import Gemma3
from promptmill.models.architectures.gemma4 import Gemma4, Gemma4Unified
from promptmill.models.architectures.gpt2 import Gpt2
from promptmill.models.architectures.granite import Granite, Granite4, GraniteMoe, has_mamba_layers
from promptmill.models.architectures.lfm2 import Lfm2, Lfm2Moe
from promptmill.models.architectures.lfm3 import Lfm3
from promptmill.models.architectures.llama import Llama
from promptmill.models.architectures.ministral3 import Ministral3
from promptmill.models.architectures.mistral import Mistral
from promptmill.models.architectures.multimodal import text_part
from promptmill.models.architectures.phi3 import Phi3
from promptmill.models.architectures.qwen2 import Qwen2
from promptmill.models.architectures.qwen3 import Qwen3
from promptmill.models.architectures.qwen3_5 import Qwen35, Qwen35Moe
from promptmill.models.architectures.qwen3_moe import Qwen3Moe
from promptmill.models.architectures.recursive_compressor.model import RecursiveCompressor
from promptmill.models.architectures.smollm3 import SmolLM3
from promptmill.models.config import Config
from promptmill.models.errors import ModelError, first_line
from promptmill.models.readers.weight_files import STEP_RULE, newest_step_file, read_weights
from promptmill.models.source import ModelSource

ENTRY_POINT_GROUP = "promptmill.architectures"
Model = Transformer | Stateful

_BY_MODEL_TYPE: dict[str, type[Model]] = {
    "llama": Llama,
    "mistral": Mistral,
    "ministral3": Ministral3,
    "qwen2": Qwen2,
    "qwen3": Qwen3,
    "qwen3_moe": Qwen3Moe,
    "qwen3_5_text": Qwen35,
    "qwen3_5_moe_text": Qwen35Moe,
    "smollm3": SmolLM3,
    "gemma3_text": Gemma3,
    "gemma4_text": Gemma4,
    "gemma4_unified_text": Gemma4Unified,
    "granite": Granite,
    "granitemoe": GraniteMoe,
    "granitemoehybrid": Granite4,
    "lfm2": Lfm2,
    "lfm2_moe": Lfm2Moe,
    "lfm3": Lfm3,
    "phi3": Phi3,
    "gpt2": Gpt2,
    "codva2": CodVa2,
    "recursive_compressor": RecursiveCompressor,
}
# The language models that a multimodal checkpoint may hold, the default first.
_TEXT_PARTS = {
    "gemma3": ["gemma3_text"],
    "gemma4": ["gemma4_text"],
    "gemma4_unified": ["gemma4_unified_text"],
    "lfm2_vl": ["lfm2"],
    "lfm3_vl": ["lfm3"],
    "mistral3": ["mistral", "ministral3"],
    "qwen3_5": ["qwen3_5_text"],
    "qwen3_5_moe": ["qwen3_5_moe_text"],
}


def find_architecture(source: ModelSource, model_class: str | None = None, trust_remote_code: bool = False) -> Model:
    if model_class is not None:
        from promptmill.models.architectures.torch_module import TorchModule  # importing torch takes seconds

        return TorchModule(source, model_class)
    if (source.named_file or "").endswith(".h5") or sam2.WEIGHTS_FILE in source.files:
        return sam2.Sam2(source)
    config = source.config(optional=True)
    if "model_type" not in config:
        return _recognised_by_tensors(source)
    model_type = str(config.fields["model_type"])
    for plugin in entry_points(group=ENTRY_POINT_GROUP, name=model_type):
        return _from_plugin(plugin, source)
    if not takes_slow_path(config, trust_remote_code):
        return _built_in(model_type, config)(source)
    if find_spec("transformers") is None:
        raise ModelError(
            f"{source.name} is a {model_type!r} model. Built in: {', '.join(sorted([*_BY_MODEL_TYPE, *_TEXT_PARTS]))}. "
            "Others run slowly with an extra: pip install 'promptmill[transformers]'"
        )
    from promptmill.models.architectures.transformers_model import TransformersModel

    model = TransformersModel(source, trust_remote_code)
    if model_type == "granitemoehybrid" and has_mamba_layers(config):
        model.notices.append("The fast path lacks the Mamba layers that this model has in `layer_types`.")
    return model


def takes_slow_path(config: Config, trust_remote_code: bool) -> bool:
    model_type = str(config.fields.get("model_type"))
    if "model_type" not in config or entry_points(group=ENTRY_POINT_GROUP, name=model_type):
        return False
    if model_type == "granitemoehybrid" and has_mamba_layers(config):
        return find_spec("transformers") is not None  # without it, the fast path names what it lacks
    return model_type not in {*_BY_MODEL_TYPE, *_TEXT_PARTS} or (trust_remote_code and "auto_map" in config)


def _built_in(model_type: str, config: Config) -> type[Model]:
    if model_type not in _TEXT_PARTS:
        return _BY_MODEL_TYPE[model_type]
    family = _BY_MODEL_TYPE[config.section("text_config").one_of("model_type", *_TEXT_PARTS[model_type])]
    assert issubclass(family, Llama)
    return text_part(family)


def _recognised_by_tensors(source: ModelSource) -> Model:
    file = source.named_file or newest_step_file(source)
    if file is not None and any(name.endswith(".attn.lambda1") for name in read_weights(source, file)):
        return CodVa2(source)
    raise ModelError(
        f"{source.name} has no config.json with a `model_type`, no {sam2.WEIGHTS_FILE}, and no CodVa-2 checkpoint "
        f"({STEP_RULE}). For an architecture of your own, see PROMPTMILL_MODEL_CLASS."
    )


def _from_plugin(plugin: EntryPoint, source: ModelSource) -> Model:
    origin = f"The architecture {plugin.name!r} ({plugin.value})"
    try:
        architecture = plugin.load()
    except Exception as error:  # importing runs the plugin's code
        raise ModelError(f"{origin} cannot be imported: {first_line(error)}") from None
    if not (isinstance(architecture, type) and issubclass(architecture, Transformer | Stateful)):
        raise ModelError(f"{origin} is not a subclass of Transformer or Stateful.")
    model: Model = architecture(source)
    model.notices.append(
        f"{origin} comes from another package, so Promptmill's tests do not cover it. "
        "What it computes outside `Ops` can differ between CPUs."
    )
    return model
