"""The Flask app: its routes, and the one place where an exception becomes a reply."""

import errno
import logging

from flask import Flask, Response, jsonify, request
from flask.json.provider import DefaultJSONProvider
from flask.typing import ResponseReturnValue
from werkzeug.exceptions import HTTPException, MethodNotAllowed, NotFound
from werkzeug.routing import PathConverter

from promptmill.api.access import check_access
from promptmill.api.connections import ClientGone
from promptmill.api.errors import ApiError
from promptmill.api.past_runs import turn_to_run
from promptmill.api.routes import (
    batches,
    calls,
    completions,
    console,
    datasets,
    encoders,
    files,
    jobs,
    metrics,
    recipes,
    responses,
    reviews,
    rows,
    status,
    tokens,
)
from promptmill.api.service import Service, service
from promptmill.core.outcomes import RequestError
from promptmill.core.settings import Settings
from promptmill.core.validation import shown
from promptmill.ledger.database import UNAVAILABLE, describe
from promptmill.ledger.files import FileGone
from promptmill.ledger.idempotency import KeyReused
from promptmill.ledger.read_only import Damaged

log = logging.getLogger(__name__)

# There is no limit per minute. But some clients slow themselves down unless a reply, even a refusal, names a high one.
_RATE_LIMITS = {"x-ratelimit-limit-requests": "60000", "x-ratelimit-limit-tokens": "1000000000"}


class _App(Flask):
    def dispatch_request(self) -> ResponseReturnValue:
        try:
            return super().dispatch_request()
        except ApiError as error:
            if not turn_to_run(error):
                raise
        return super().dispatch_request()


class _JsonInGivenOrder(DefaultJSONProvider):
    sort_keys = False


class _RestOfPath(PathConverter):
    """A model's name may be a folder, and so begin with a slash."""

    regex = ".+"
    part_isolating = False


def app_with_routes() -> Flask:
    """Enough to describe the routes, but not to answer them."""
    app = _App(__name__, static_folder=None)
    app.url_map.converters["rest"] = _RestOfPath
    app.url_map.merge_slashes = False
    generating = (jobs, completions, responses, encoders, tokens)
    for module in (*generating, files, batches, rows, datasets, recipes, calls, reviews, status, metrics, console):
        app.register_blueprint(module.routes)
    return app


def create_app(settings: Settings) -> Flask:
    """Its `Service` starts threads, so call it after any fork."""
    app = app_with_routes()
    app.json = _JsonInGivenOrder(app)
    app.extensions["promptmill"] = Service(settings)
    app.before_request(check_access)
    app.after_request(_add_safety_headers)
    app.after_request(_add_rate_limits)
    app.register_error_handler(Exception, _error_reply)
    return app


def _add_safety_headers(response: Response) -> Response:
    """Replies hold users' text, which a browser must never run as a page."""
    response.headers["X-Content-Type-Options"] = "nosniff"
    response.headers.setdefault("Content-Security-Policy", "default-src 'none'; frame-ancestors 'none'")
    return response


def _add_rate_limits(response: Response) -> Response:
    if request.blueprint in (completions.routes.name, responses.routes.name, encoders.routes.name):
        response.headers.update(_RATE_LIMITS)
    return response


def _error_reply(exception: Exception) -> Response:
    error = _as_api_error(exception)
    response = jsonify(error.body)
    response.status_code = error.status
    response.headers.update(error.headers)
    if isinstance(exception, MethodNotAllowed):
        response.allow.update(exception.valid_methods or ())
    return response


def _route_advice(error: NotFound | MethodNotAllowed) -> str:
    if isinstance(error, MethodNotAllowed):
        return "that path takes " + " or ".join(sorted(set(error.valid_methods or ()) - {"HEAD", "OPTIONS"}))
    if not request.path.startswith("/v1/") or request.path.startswith("/v1/v1/"):
        return "an OpenAI client's base_url ends in /v1, and /openapi.json lists the routes"
    return "/openapi.json lists them"


def _as_api_error(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case RequestError():
            status = 404 if error.code == "model_not_found" else 400
            return ApiError(status, error.message, param=error.param, code=error.code)
        case KeyReused():
            message = "This Idempotency-Key was already used for a different request."
            return ApiError(409, message, code="idempotency_conflict")
        case FileGone():
            return ApiError(404, "The file has just been deleted.", code="file_not_found")
        case ClientGone() | ConnectionError():
            return ApiError(400, "The client closed the connection.", code="client_closed")
        case NotFound() | MethodNotAllowed():
            message = f"There is no route {request.method} {shown(request.path)}; {_route_advice(error)}."
            return ApiError(error.code or 404, message, code="unknown_route")
        case HTTPException():
            return ApiError(error.code or 400, error.description or error.name, code="invalid_request")
        case OSError(errno=errno.ENOSPC | errno.EDQUOT):
            return ApiError(503, "The server's temporary folder is full.", code="disk_full")
    if isinstance(error, Damaged) and (run := service().run):
        return ApiError(409, f"The run {run.id} cannot be read: {describe(error)}.", code="batch_of_run")
    if isinstance(error, UNAVAILABLE):
        log.warning("%s failed, as the database is away: %s", request.endpoint, describe(error))
        return ApiError(503, "The database is down, locked or full. Try again.", code="database_unavailable")
    log.error("%s failed", request.endpoint, exc_info=error)
    return ApiError(500, "The service hit a fault of its own; its log has the details.", code="internal_error")
