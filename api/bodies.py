"""Reads a request's JSON body within the size and nesting limits."""

import json
from typing import Any

from flask import g, request

from promptmill.api.errors import ApiError
from promptmill.api.service import service
from promptmill.core.limits import check_depth, over_limit, too_deep
from promptmill.files.jsonl import decode_json


def json_body() -> Any:
    """The body as JSON, whatever Content-Type it claims: `curl -d` alone calls it a form."""
    if "json_body" not in g:
        g.json_body = _parse(_read())
    return g.json_body


def _read() -> bytes:
    limit = service().settings.max_body_size
    body = bytearray()
    if (request.content_length or 0) <= limit:
        while len(body) <= limit and (piece := request.stream.read(2**16)):
            body += piece
        if len(body) <= limit:
            return bytes(body)
    message = over_limit("The request body has too many bytes", limit, "max_body_size")
    raise ApiError(413, message, code="body_too_large")


def _parse(body: bytes) -> Any:
    settings = service().settings
    if not body.strip():
        raise ApiError(400, "The request body is empty; send a JSON object.", code="invalid_json")
    try:
        data = decode_json(body.decode(json.detect_encoding(body), "surrogatepass"))
    except UnicodeDecodeError as error:
        raise ApiError(400, f"The request body is not UTF-8 at byte {error.start}.", code="invalid_json") from None
    except ValueError as error:
        raise ApiError(400, f"Cannot read the request body: {error}.", code="invalid_json") from None
    except RecursionError:
        raise too_deep(settings) from None
    check_depth(data, settings)
    return data
