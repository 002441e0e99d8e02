"""Reranking, in the shape that Cohere, Jina, vLLM and llama.cpp share."""

from typing import NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from promptmill.core.encoder_requests import MAX_TEXTS, ScoresRequest
from promptmill.core.fields import FilledText
from promptmill.core.outcomes import RequestError, ScoresOutcome
from promptmill.core.portable_math import sigmoid
from promptmill.core.records import Job
from promptmill.wire.encoding import EncoderFields, EncoderUsage, encoder_usage
from promptmill.wire.fields import Nullable
from promptmill.wire.requests import MAX_REPEATED_BYTES


class Document(Nullable):
    text: str


class RerankRequest(EncoderFields):
    query: FilledText = Field(description="It must fit the model together with each document.")
    documents: list[str | Document] = Field(
        min_length=1, max_length=MAX_TEXTS, description="Texts, or objects with a `text`."
    )
    top_n: int | None = Field(None, ge=1, description="Give only the best so many. By default, all.")
    return_documents: bool = Field(True, description="Repeat each document's text in its result.")

    @property
    def texts(self) -> list[str]:
        return [document if isinstance(document, str) else document.text for document in self.documents]

    def to_job(self) -> ScoresRequest:
        if self.query.isspace():
            raise RequestError("`query` is empty.", param="query", code="empty_text")
        if (repeated := len(self.query.encode()) * (len(self.documents) - 1)) > MAX_REPEATED_BYTES:
            message = (
                f"`query`, repeated for each document, takes {repeated:,} bytes; the limit is {MAX_REPEATED_BYTES:,}."
            )
            raise RequestError(message, param="query", code="limit_exceeded")
        queries = [self.query] * len(self.documents)
        return ScoresRequest(kind="scores", texts=queries, pairs=self.texts, **self.job_fields())


class Ranked(TypedDict):
    index: int
    relevance_score: float
    document: NotRequired[dict[str, str]]
    truncated: NotRequired[bool]


class Ranking(TypedDict):
    id: str
    model: str
    results: list[Ranked]
    usage: EncoderUsage


def ranking(job: Job, request: RerankRequest) -> Ranking:
    """Best first, and in the request's order where scores are equal."""
    outcome, texts = job.result_as(ScoresOutcome), request.texts
    scores, truncated, results = [score for (score,) in outcome.scores], set(outcome.too_long), []
    for index in sorted(range(len(scores)), key=lambda index: -scores[index])[: request.top_n]:
        result = Ranked(index=index, relevance_score=sigmoid(scores[index]) if outcome.are_logits else scores[index])
        if request.return_documents:
            result["document"] = {"text": texts[index]}
        if index in truncated:
            result["truncated"] = True
        results.append(result)
    reply_id = "rerank-" + job.id.removeprefix("job_")
    return {"id": reply_id, "model": job.model, "results": results, "usage": encoder_usage(outcome)}
