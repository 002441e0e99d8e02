"""OpenAI's embeddings: the request, the job that stands for it, and its reply."""

import sys
from array import array
from base64 import b64encode
from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import Field
from typing_extensions import TypedDict

from promptmill.core.encoder_requests import MAX_TEXTS, InputType, VectorsRequest
from promptmill.core.outcomes import RequestError, VectorsOutcome
from promptmill.core.records import Job, JobError, Json
from promptmill.core.validation import validate
from promptmill.wire.encoding import EncoderFields, EncoderUsage, encoder_usage, text_error

_TOKEN_IDS = (
    "`input` holds token ids, which may be another tokenizer's and would then embed as nonsense. Send the text."
    " In LangChain, that is `OpenAIEmbeddings(check_embedding_ctx_length=False)`."
)


class EmbeddingRequest(EncoderFields):
    input: str | Annotated[list[str], Field(min_length=1, max_length=MAX_TEXTS)] = Field(
        description="A text, or several."
    )
    encoding_format: Literal["float", "base64"] = Field("float", description="Base64 is of little-endian float32.")
    dimensions: int | None = Field(None, ge=1, lt=2**31, description="Accepted only if it is the model's own.")
    input_type: InputType | None = Field(None, description="Puts the model's own prompt for it before each text.")

    @classmethod
    def parse(cls, data: Any) -> Self:
        items = data.get("input") if isinstance(data, dict) else None
        first = items[0] if isinstance(items, list) and items else None
        if type(first[0] if isinstance(first, list) and first else first) is int:
            raise RequestError(_TOKEN_IDS, param="input", code="unsupported_parameter")
        return validate(cls, data)

    def to_job(self) -> VectorsRequest:
        texts = [self.input] if isinstance(self.input, str) else self.input
        own = self.model_dump(include={"dimensions", "input_type"}, exclude_none=True)
        return VectorsRequest(kind="vectors", texts=texts, **own, **self.job_fields())

    def reply_fields(self) -> Json | None:
        """What `embeddings` needs beyond the job."""
        return {"encoding_format": "base64"} if self.encoding_format == "base64" else None


class Embedding(TypedDict):
    object: Literal["embedding"]
    index: int
    embedding: list[float] | str
    truncated: NotRequired[bool]


class EmbeddingList(TypedDict):
    object: Literal["list"]
    model: str
    data: list[Embedding]
    usage: EncoderUsage


def embeddings(job: Job, reply_fields: Json | None) -> EmbeddingList:
    outcome = job.result_as(VectorsOutcome)
    written = as_base64 if (reply_fields or {}).get("encoding_format") == "base64" else as_floats
    data: list[Embedding] = [
        {"object": "embedding", "index": index, "embedding": written(outcome.vector(index))}
        for index in range(len(outcome.tokens))
    ]
    for index in outcome.too_long:
        data[index]["truncated"] = True
    return {"object": "list", "model": job.model, "data": data, "usage": encoder_usage(outcome)}


def embedding_error(error: JobError) -> JobError:
    return text_error(error, "input")


def as_base64(vector: bytes) -> str:
    return b64encode(vector).decode()


def as_floats(vector: bytes) -> list[float]:
    numbers = array("f", vector)
    if sys.byteorder == "big":
        numbers.byteswap()
    return numbers.tolist()
