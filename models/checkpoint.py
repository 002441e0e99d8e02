"""A model's tensors by name. It notes which were taken, so that surplus ones are not silently left out."""

from collections.abc import Callable, Container, Iterable, Iterator
from dataclasses import replace
from fnmatch import fnmatchcase

from promptmill.models.errors import ModelError
from promptmill.models.ops.interface import Tensor
from promptmill.models.weight import Weight

# The modules of a multimodal model that text never passes through.
NON_TEXT_PARTS = (
    *("vision_tower", "audio_tower", "visual", "multi_modal_projector"),
    *("embed_vision", "embed_audio", "vision_embedder"),
)


class Checkpoint:
    def __init__(self, weights: Iterable[Weight], origin: str) -> None:
        self.origin = origin
        self._weights = {weight.name: weight for weight in weights}
        self._untaken = dict.fromkeys(self._weights)

    def __contains__(self, name: str) -> bool:
        return name in self._weights

    def __iter__(self) -> Iterator[str]:
        return iter(self._weights)

    def renamed(self, new_name: Callable[[str], str]) -> "Checkpoint":
        return Checkpoint((replace(w, name=new_name(w.name)) for w in self._weights.values()), self.origin)

    def length(self, name: str, axis: int = 0) -> int:
        shape = self._find(name).shape
        if len(shape) <= axis or not shape[axis]:
            raise ModelError(f"The tensor {name} of {self.origin} has shape {list(shape)}, which is too small.")
        return shape[axis]

    def take(self, name: str, *shape: int) -> Weight:
        weight = self._find(name)
        if weight.shape != shape:
            raise ModelError(f"The tensor {name} of {self.origin} has shape {list(weight.shape)}, not {list(shape)}.")
        self._untaken.pop(name, None)
        return weight

    def vector(self, name: str, length: int) -> Tensor:
        return self.take(name, length).floats()

    def ignore(self, *patterns: str) -> None:
        self._untaken = {name: None for name in self._untaken if not any(fnmatchcase(name, p) for p in patterns)}

    @property
    def untaken(self) -> list[str]:
        return list(self._untaken)

    def require_all_taken(self, *untaken_elsewhere: Container[str]) -> None:
        """When several processes each build a part of the model, give what the others have left."""
        if unused := [name for name in self._untaken if all(name in left for left in untaken_elsewhere)]:
            first, *others = unused
            more = f" and {len(others)} more" if others else ""
            raise ModelError(f"{self.origin} has tensors that its architecture does not use: {first}{more}.")

    def _find(self, name: str) -> Weight:
        if name not in self._weights:
            raise ModelError(f"{self.origin} lacks the tensor {name}.")
        return self._weights[name]
