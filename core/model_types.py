"""Which models can do what. The API refuses what it can foresee, and a worker the rest, in the same words."""

from typing import Literal

from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.outcomes import RequestError
from promptmill.core.records import EncoderInfo
from promptmill.core.requests import Kind
from promptmill.core.validation import printable

Use = Literal[Kind, "ranking"]  # ranking takes scores, but only one for each text
LANGUAGE_USES = ("text", "decision")
NEEDED: dict[Use, str] = {
    "text": "a language model",
    "decision": "a language model",
    "vectors": f"an embedding model, such as {DEFAULT_ENCODER}",
    "scores": "a classifier or a cross-encoder",
    "ranking": "a cross-encoder, such as cross-encoder/ms-marco-MiniLM-L6-v2",
}


def suits(encoder: EncoderInfo | None, use: Use) -> bool:
    """None stands for a language model."""
    if encoder is None:
        return use in LANGUAGE_USES
    return use == encoder["task"] or (use == "ranking" and len(encoder["labels"]) == 1)


def wrong_model_type(model: str, encoder: EncoderInfo | None, use: Use) -> RequestError:
    if encoder is None:
        its_type = "a language model"
    elif encoder["task"] == "vectors":
        its_type = "an embedding model"
    else:
        its_type = "a cross-encoder" if suits(encoder, "ranking") else "a classifier"
    message = f"{printable(model)} is {its_type}, and this needs {NEEDED[use]}."
    return RequestError(message, param="model", code="wrong_model_type")
