"""A request for vectors. A text that the provider refuses fails alone."""

import struct
from functools import partial

from promptmill.core.encoder_requests import VectorsRequest
from promptmill.core.fields import SURROGATE
from promptmill.core.outcomes import RequestError, TextError, Usage, VectorsOutcome
from promptmill.core.records import Json
from promptmill.worker.engine.hosted.faults import Mishap, Refusal
from promptmill.worker.engine.hosted.replies import EmbeddingsReply, read_reply
from promptmill.worker.engine.hosted.sender import Caller, Sender

_REFUSALS_OF_ANY_TEXT = 8


class Embedding:
    def __init__(self, sender: Sender, model: str, request: VectorsRequest) -> None:
        """Raises RequestError."""
        if request.input_type:
            message = f"{model} is a hosted model, which cannot honour `input_type`. Put its prefix in the text."
            raise RequestError(message, param="input_type", code="unsupported_parameter")
        self._sender, self._model, self._request = sender, model, request
        self._vectors: dict[int, bytes] = {}
        self._errors: dict[int, TextError] = {}
        self._size_bytes = 4 * (request.dimensions or 0)
        self._usage = Usage()
        for index, text in enumerate(request.texts):
            if not text.strip():
                self._fail(index, "empty_text", "The text is empty.")
            elif SURROGATE.search(text):
                self._fail(index, "invalid_text", "The text has a lone surrogate, which is not valid text.")

    async def run(self, caller: Caller) -> VectorsOutcome:
        texts = self._request.texts
        if sound := [index for index in range(len(texts)) if index not in self._errors]:
            await self._embed(caller, sound)
        vectors = b"".join(self._vectors.get(index, bytes(self._size_bytes)) for index in range(len(texts)))
        # The provider counts only all of them together.
        per_char = self._usage.prompt_tokens / (sum(len(texts[index]) for index in self._vectors) or 1)
        tokens = [round(len(text) * per_char) * (index in self._vectors) for index, text in enumerate(texts)]
        return VectorsOutcome(tokens, [], self._errors, self._usage, dimensions=self._size_bytes // 4, vectors=vectors)

    async def _embed(self, caller: Caller, indexes: list[int]) -> None:
        """A refusal does not say which text it is for, or whether there are too many, so they are halved."""
        body: Json = {"model": self._model.partition(":")[2], "input": [self._request.texts[i] for i in indexes]}
        body |= {"dimensions": self._request.dimensions} if self._request.dimensions else {}
        try:
            await self._sender.send(caller, "/embeddings", body, partial(self._keep, indexes))
        except Refusal as refusal:
            if refusal.code == "provider_refused":
                raise
            refused_alike = sum(error.code == "invalid_request" for error in self._errors.values())
            if refused_alike >= _REFUSALS_OF_ANY_TEXT and not self._vectors:
                raise RequestError(f"{refusal.message} Is it an embedding model?", code="provider_refused") from None
            if len(indexes) == 1:
                is_uncut = refusal.code == "context_length_exceeded" and self._request.too_long != "refuse"
                advice = " A hosted model's texts cannot be cut to fit; `chunk` them first." * is_uncut
                self._fail(indexes[0], refusal.code, refusal.message + advice)
            else:
                await self._embed(caller, indexes[: len(indexes) // 2])
                await self._embed(caller, indexes[len(indexes) // 2 :])

    def _keep(self, indexes: list[int], reply: Json) -> None:
        found = read_reply(EmbeddingsReply, reply)
        vectors = [one.embedding for one in sorted(found.data, key=lambda one: one.index)]
        if len(vectors) != len(indexes) or len(set(map(len, vectors))) != 1:
            raise Mishap("the reply does not have a vector of one size for each text")
        if self._size_bytes not in (0, 4 * len(vectors[0])):
            message = f"{self._model} gave {len(vectors[0])} dimensions, and not {self._size_bytes // 4}."
            raise RequestError(message, param="dimensions", code="provider_refused")
        try:
            self._vectors |= {i: struct.pack(f"<{len(own)}f", *own) for i, own in zip(indexes, vectors, strict=True)}
        except OverflowError:
            raise Mishap("the reply has a number too large for a vector") from None
        self._size_bytes = 4 * len(vectors[0])
        found.add_usage_to(self._usage)

    def _fail(self, index: int, code: str, message: str) -> None:
        if self._request.all_or_nothing:
            raise RequestError(message, param=f"texts[{index}]", code=code)
        self._errors[index] = TextError(code, message)
