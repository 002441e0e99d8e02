"""Gated feed-forwards and mixtures of them, as transformers stores them."""

from collections.abc import Sequence
from functools import partial
from operator import itemgetter

from promptmill.models.architectures.llama import Llama
from promptmill.models.config import Config
from promptmill.models.ops.interface import Expert, Linear, Ops, Routing
from promptmill.models.weight import Weight

_USUAL_NAMES = ("gate_proj", "up_proj", "down_proj")


def expert_counts(config: Config, count_name: str, chosen_name: str) -> tuple[int, int]:
    """How many experts a layer has, and how many of them a token takes."""
    count = config.size(count_name)
    return count, config.size(chosen_name, most=count)


def separate_matrices(model: Llama, at: str, inner_width: int, names: Sequence[str] = _USUAL_NAMES) -> Expert:
    gate, up = (model.weight(f"{at}{name}.weight", inner_width, model.width) for name in names[:2])
    return Expert(gate, up, model.weight(f"{at}{names[2]}.weight", model.width, inner_width))


def fused_matrices(gate_and_up: Weight, down: Weight) -> Expert:
    inner_width = down.shape[1]
    return Expert(gate_and_up.rows(0, inner_width), gate_and_up.rows(inner_width, inner_width), down)


def stacked_experts(model: Llama, gate_and_up: str, down: str, count: int, inner_width: int) -> list[Expert]:
    stacks = (
        model.weight(gate_and_up, count, 2 * inner_width, model.width),
        model.weight(down, count, model.width, inner_width),
    )
    return [fused_matrices(*map(partial(_one_of_stack, index), stacks)) for index in range(count)]


def stored_experts(
    model: Llama, at: str, count: int, inner_width: int, names: Sequence[str] = _USUAL_NAMES
) -> list[Expert]:
    """A checkpoint has either two stacks of all the experts, or three matrices for each."""
    if at + "gate_up_proj" in model.weights:
        return stacked_experts(model, at + "gate_up_proj", at + "down_proj", count, inner_width)
    return [separate_matrices(model, f"{at}{index}.", inner_width, names) for index in range(count)]


def feed_forward(model: Llama, ops: Ops, matrices: Expert) -> Linear:
    expand, shrink = ops.gated_linear(matrices.gate, matrices.up, model.activation), ops.linear(matrices.down)
    return lambda x, residual=None: shrink(expand(x), residual)


def mixture(model: Llama, ops: Ops, router_name: str, experts: list[Expert], routing: Routing) -> Linear:
    route = ops.precise_linear(model.weight(router_name, len(experts), model.width))
    mix = ops.experts(experts, routing, model.activation)
    return lambda x, residual=None: mix(x, route(x), residual)


def _one_of_stack(index: int, stack: Weight) -> Weight:
    return stack.derived(str(index), stack.shape[1:], itemgetter(index))
