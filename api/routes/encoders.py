"""/v1/embeddings and /v1/rerank: each is one job of an encoder, which lasts only as long as its client waits."""

from collections.abc import Mapping
from typing import Any

from flask import Blueprint, Response

from promptmill.api.errors import ApiError, job_failure
from promptmill.api.routes.completions import run_to_end
from promptmill.api.routing import route
from promptmill.api.service import service
from promptmill.core.model_types import wrong_model_type
from promptmill.core.outcomes import ScoresOutcome
from promptmill.core.records import Job, job_error
from promptmill.core.requests import Request
from promptmill.wire.embeddings import EmbeddingList, EmbeddingRequest, embeddings
from promptmill.wire.encoding import json_of_floats, text_error
from promptmill.wire.rerank import Ranking, RerankRequest, ranking

routes = Blueprint("encoders", __name__)


@route(routes, "POST", "/v1/embeddings", body=EmbeddingRequest, reply=EmbeddingList, idempotent=True)
def create_embeddings(body: EmbeddingRequest) -> Response:
    """Make a vector of each text."""
    job = _run(body.to_job(), "input")
    return _reply(job, embeddings(job, body.reply_fields()))


@route(routes, "POST", "/v1/rerank", body=RerankRequest, reply=Ranking, idempotent=True)
def rerank(body: RerankRequest) -> Response:
    """Order documents by how well each answers a query."""
    body.model = service().model_for(body.model, "ranking")
    job = _run(body.to_job(), "documents")
    if len(labels := job.result_as(ScoresOutcome).labels) > 1:  # it was still loading when it was asked
        raise wrong_model_type(job.model, {"task": "scores", "dimensions": 0, "labels": labels}, "ranking")
    return _reply(job, ranking(job, body))


def _run(request: Request, texts_field: str) -> Job:
    try:
        return run_to_end([request])[0]
    except ApiError as error:
        if error.status != 400:
            raise
        raise job_failure(text_error(job_error(error.message, str(error.code), error.param), texts_field)) from None


def _reply(job: Job, body: Mapping[str, Any]) -> Response:
    return Response(json_of_floats(body), mimetype="application/json", headers={"x-request-id": job.id})
