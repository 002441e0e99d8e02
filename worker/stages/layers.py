"""Which of a model's layers a stage holds."""

import re

from promptmill.core.errors import SetupError
from promptmill.models.architectures.base import Transformer

_LAYER_WEIGHTS_PER_SQUARED_WIDTH = 12  # roughly, in every common architecture


def choose_layers(text: str, model: Transformer) -> range:
    """`text` is a range such as 10-19, one layer, or a part such as 2/3."""
    match = re.fullmatch(r"([0-9]{1,4})(?:([-/])([0-9]{1,4}))?", text.strip())
    first, last = (int(match[1]), int(match[3] or match[1])) if match else (0, 0)
    if not match or first > last or (match[2] == "/" and first == 0):
        raise SetupError(f"PROMPTMILL_LAYERS takes a range such as 10-19, or a part such as 2/3, not {text!r}.")
    count, name = model.layer_count, model.source.name
    if match[2] != "/":
        if last >= count:
            raise SetupError(f"PROMPTMILL_LAYERS {text} goes beyond {name}, which has {describe_layers(range(count))}.")
        return range(first, last + 1)
    if last > count:
        raise SetupError(f"{name} has {count} layers, which are too few for {last} stages.")
    output_cost = model.vocab_size / (_LAYER_WEIGHTS_PER_SQUARED_WIDTH * model.width)
    return balanced_parts(count, output_cost, last)[first - 1]


def balanced_parts(layer_count: int, output_cost: float, parts: int) -> list[range]:
    """The last part also runs the output head, which costs as much as `output_cost` layers."""
    start, ranges = 0, []
    for parts_left in range(parts, 1, -1):
        layers_left = layer_count - start
        size = min(round((layers_left + output_cost) / parts_left), -(-(layers_left - 1) // (parts_left - 1)))
        ranges.append(range(start, start + size))
        start += size
    return [*ranges, range(start, layer_count)]


def describe_layers(layers: range) -> str:
    return f"layer {layers[0]}" if len(layers) == 1 else f"layers {layers[0]}-{layers[-1]}"
