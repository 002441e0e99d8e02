"""A learner as a safetensors file: a few arrays and some JSON. Reading one runs no code."""

import json
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel, ValidationError

from promptmill.core.decisions import YES_NO
from promptmill.core.fields import FilledText, Labels
from promptmill.core.outcomes import RequestError
from promptmill.core.validation import printable, shown
from promptmill.files.records import InputError
from promptmill.pipeline.labels.labeller import Kind
from promptmill.pipeline.learning.figures import Figures, listed
from promptmill.pipeline.learning.learner import Learner, Vectors

ENDING = "learner.safetensors"
PROBE = "An encoder is known by its vector for this sentence, whatever its name or its precision."
_SAME_ENCODER = 0.99  # the least cosine between two vectors of the probe
_MOST_BYTES = 2**26  # more than any learner takes
_ENTRY = "promptmill_learner_1"


class About(BaseModel):
    labels: Labels
    kind: Kind
    encoder: FilledText
    figures: Figures
    taught_keys: list[str]  # of the rows that can never measure it


class LearnerFile(NamedTuple):
    learner: Learner
    probe: Vectors  # the encoder's vector of PROBE, of length 1
    about: About

    def to_bytes(self) -> bytes:
        arrays = {"weights": self.learner.weights, "biases": self.learner.biases, "probe": self.probe}
        narrowed = {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()}
        return safetensors.numpy.save(narrowed, {_ENTRY: self.about.model_dump_json()})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        """Raises RequestError."""
        try:
            arrays = safetensors.numpy.load(data)
            header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])  # the library reads it only in files
            about = About.model_validate_json(header["__metadata__"][_ENTRY])
            weights, biases, probe = (arrays[name].astype(np.float64) for name in ("weights", "biases", "probe"))
            is_sound = weights.shape == (*biases.shape, *probe.shape) == (len(about.labels), probe.size)
            is_sound &= all(np.isfinite(array).all() for array in arrays.values()) and _suit_their_kind(about)
        except (safetensors.SafetensorError, ValidationError, KeyError, TypeError):
            is_sound = False
        if not is_sound:
            message = f"it is not a learner, or it is damaged. A run that learns writes one as OUT.{ENDING}."
            raise RequestError(message, code="invalid_value")
        return cls(Learner(about.labels, weights, biases), probe, about)

    def check_labels(self, labels: list[str] | None) -> None:
        """Raises RequestError."""
        if labels and {*labels} != {*self.about.labels}:
            own = listed(map(shown, self.about.labels))
            raise RequestError(f"The learner gives other labels than those asked for: {own}.", code="invalid_value")

    def check_encoder(self, encoder: str, probe: Vectors) -> None:
        """Raises RequestError."""
        if probe.shape != self.probe.shape or probe.astype(np.float64) @ self.probe < _SAME_ENCODER:
            own = self.about.encoder
            now = "which has changed since" if own == encoder else f"and cannot read the vectors of {encoder}"
            message = f"The learner was made with the encoder {own}, {now}. Use that one, or learn again."
            raise RequestError(message, code="wrong_encoder")


def read_learner(path: Path, filename: str) -> list[LearnerFile]:
    """Just the one. Raises InputError."""
    try:
        with path.open("rb") as stream:
            return [LearnerFile.from_bytes(stream.read(_MOST_BYTES))]
    except RequestError as error:
        raise InputError(f"{printable(filename)}: {error.message}", code=error.code) from None


def _suit_their_kind(about: About) -> bool:
    if about.kind == "scale":
        return all(label.removeprefix("-").isdecimal() for label in about.labels)
    return about.kind == "labels" or about.labels == YES_NO
