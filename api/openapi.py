"""/openapi.json, generated from the types that the routes check their requests against."""

import inspect
import re
from importlib.metadata import version
from typing import Any

from flask import Flask
from pydantic import TypeAdapter

from promptmill.api.errors import ErrorReply
from promptmill.api.routing import Operation, operation_of

_JSON = "application/json"
_IDEMPOTENCY_KEY = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat with this key returns the first answer's object instead of creating another.",
    "schema": {"type": "string"},
}


def describe(app: Flask, needs_key: bool) -> dict[str, Any]:
    routes = [
        (rule, view, operation)
        for rule in app.url_map.iter_rules()
        if (operation := operation_of(view := app.view_functions[rule.endpoint]))
    ]
    types = [ErrorReply, *(kind for *_, op in routes for kind in (op.body, op.form, *op.replies))]
    adapters = {kind: TypeAdapter(kind) for kind in types if kind is not None and not isinstance(kind, str)}
    references, definitions = TypeAdapter.json_schemas(
        [(kind, "validation", adapter) for kind, adapter in adapters.items()],
        ref_template="#/components/schemas/{model}",
    )
    schemas = {kind: schema for (kind, _), schema in references.items()}

    paths: dict[str, dict[str, Any]] = {}
    for rule, view, operation in routes:
        paths.setdefault(re.sub(r"<(?:\w+:)?(\w+)>", r"{\1}", rule.rule), {})[operation.method.lower()] = {
            "operationId": view.__name__,
            "summary": (inspect.getdoc(view) or "").partition("\n")[0],
            "parameters": _parameters(operation, sorted(rule.arguments)),
            **_contents(operation, schemas),
            **({"security": [{"key": []}]} if needs_key and not operation.public else {}),
        }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Promptmill", "version": version("promptmill")},
        "paths": paths,
        "components": {
            "schemas": definitions["$defs"],
            "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
        },
    }


def _parameters(operation: Operation, path_names: list[str]) -> list[dict[str, Any]]:
    found: list[dict[str, Any]] = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in path_names
    ]
    query = operation.query.model_json_schema() if operation.query else {}
    for name, schema in query.get("properties", {}).items():
        found.append({"name": name, "in": "query", "required": name in query.get("required", ()), "schema": schema})
    return [*found, _IDEMPOTENCY_KEY] if operation.idempotent else found


def _contents(operation: Operation, schemas: dict[Any, Any]) -> dict[str, Any]:
    def content(*kinds: Any) -> dict[str, Any]:
        return dict((kind, {}) if isinstance(kind, str) else (_JSON, {"schema": schemas[kind]}) for kind in kinds)

    described: dict[str, Any] = {
        "responses": {
            str(operation.status): {"description": "Success", "content": content(*operation.replies)},
            "default": {"description": "An error", "content": content(ErrorReply)},
        }
    }
    if operation.body:
        described["requestBody"] = {"required": True, "content": content(operation.body)}
    if operation.form:
        form = {"multipart/form-data": {"schema": schemas[operation.form]}}
        described["requestBody"] = {"required": True, "content": form}
    return described
