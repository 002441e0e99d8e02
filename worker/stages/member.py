"""One process of a pipeline, head or stage: what it loads, what it tells the others, and whether they fit together."""

import socket
from importlib.metadata import version
from typing import NamedTuple

from pydantic import BaseModel

from promptmill.core.engine_settings import EngineSettings
from promptmill.models.architectures.base import Transformer
from promptmill.models.architectures.registry import Model
from promptmill.models.arithmetic import ARITHMETIC_REVISION
from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Ops
from promptmill.models.residency import lock_in_memory
from promptmill.worker.engine.layer_stack import LayerStack
from promptmill.worker.engine.loading import open_ops
from promptmill.worker.stages.layers import choose_layers, describe_layers


class Member(BaseModel):
    ticket: str = ""  # new each time that a stage joins
    hostname: str
    version: str
    commit: str
    precision: str
    kernel: str
    arithmetic_revision: int
    first_layer: int
    end_layer: int
    pages: int
    untaken_weights: list[str]
    notices: list[str]

    @property
    def layers(self) -> range:
        return range(self.first_layer, self.end_layer)

    def __str__(self) -> str:
        return f"the {'stage' if self.first_layer else 'head'} with {describe_layers(self.layers)} on {self.hostname}"


class Loaded(NamedTuple):
    model: Transformer
    ops: Ops
    stack: LayerStack
    member: Member


def load_member(model: Model, layers_text: str, settings: EngineSettings, *, is_head: bool) -> Loaded:
    if not isinstance(model, Transformer):
        raise ModelError(f"{model.source.name} cannot be split into stages: only the built-in transformers can.")
    if model.why_not_in_stages:
        raise ModelError(f"{model.source.name} cannot be split into stages: {model.why_not_in_stages}.")
    layers = choose_layers(layers_text, model)
    if is_head != (layers.start == 0):
        raise ModelError(f"PROMPTMILL_LAYERS {layers_text}: layer 0 belongs to the head, which is `promptmill worker`.")
    ops = open_ops(model, settings.precision, settings)
    stack = LayerStack(model, ops, layers, settings.kv_memory)
    if settings.lock_memory:
        lock_in_memory(ops.resident)
    member = Member(
        hostname=socket.gethostname(),
        version=version("promptmill"),
        commit=model.source.identity,
        precision=ops.precision,
        kernel=ops.kernel,
        arithmetic_revision=ARITHMETIC_REVISION,
        first_layer=layers.start,
        end_layer=layers.stop,
        pages=stack.pages,
        untaken_weights=model.weights.untaken,
        notices=ops.notices,
    )
    return Loaded(model, ops, stack, member)


def require_fit(members: list[Member], model: Transformer) -> None:
    """`members` are in the order of their layers."""
    head = members[0]
    for member in members:
        for trait in ("version", "commit", "precision", "arithmetic_revision"):
            if (theirs := getattr(member, trait)) != (ours := getattr(head, trait)):
                raise ModelError(f"The stages differ in {trait}: {head} has {ours}, but {member} has {theirs}.")
    holdings = ", ".join(describe_layers(member.layers) for member in members)
    starts = [*(member.first_layer for member in members[1:]), model.layer_count]
    for member, next_start in zip(members, starts, strict=True):
        if member.end_layer != next_start:
            fault = "leave a gap at" if member.end_layer < next_start else "overlap from"
            raise ModelError(
                f"The {len(members)} stages {fault} layer {min(member.end_layer, next_start)} of {model.layer_count}: "
                f"they have {holdings}. See PROMPTMILL_LAYERS and PROMPTMILL_STAGES."
            )
    model.weights.require_all_taken(*(set(member.untaken_weights) for member in members))
