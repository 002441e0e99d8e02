"""Describes the public surface. For each release, store it with `python -m tests.release.surface VERSION`."""

import importlib
import inspect
import json
import re
import sys
import tempfile
from pathlib import Path

import click

from promptmill.cli.main import main
from promptmill.core.settings import Settings
from tests.harness.paths import ROOT
from tests.harness.service import Service
from tests.tiny_models import write_tiny_llama

FOLDER = Path(__file__).with_name("surfaces")
_NAMES_IN_DOCS = re.compile(r"^\| `(promptmill[\w.]*)` \| (.+?) \|", re.MULTILINE)


def commands():
    context = click.Context(main)
    return {
        name: {
            " ".join(parameter.opts if isinstance(parameter, click.Option) else ["argument"]): _parameter(parameter)
            for parameter in main.get_command(context, name).params
            if not getattr(parameter, "hidden", False)
        }
        for name in main.list_commands(context)
    }


def _parameter(parameter):
    facts = parameter.to_info_dict()
    return {
        "takes_value": not facts.get("is_flag"),
        "variable": facts["envvar"],
        "choices": dict.fromkeys(facts["type"].get("choices", ()), True),
        "optional": not facts["required"] or None,
        "repeats": facts["multiple"] or None,
    }


def variables():
    return dict.fromkeys(Settings().as_environment(), True)


def routes(openapi):
    """Each with its query parameters, and the fields of its request and its reply."""

    def fields(schema, seen=()):
        if (name := schema.get("$ref", "").rpartition("/")[2]) and name not in seen:
            return fields(openapi["components"]["schemas"][name], (*seen, name))
        found = {name: fields(inner, seen) for name, inner in schema.get("properties", {}).items()}
        for inner in [*schema.get("anyOf", ()), *schema.get("oneOf", ()), *filter(None, [schema.get("items")])]:
            found |= fields(inner, seen)
        return found

    def contents(part):
        return {kind: fields(content.get("schema", {})) for kind, content in part.get("content", {}).items()}

    return {
        f"{method.upper()} {path}": {
            "parameters": {parameter["name"]: True for parameter in operation["parameters"]},
            "request": contents(operation.get("requestBody", {})),
            "replies": {status: contents(reply) for status, reply in operation["responses"].items()},
        }
        for path, operations in openapi["paths"].items()
        for method, operation in operations.items()
    }


def python_names():
    """Those in the docs' tables of modules."""
    pages = "".join(page.read_text() for page in sorted((ROOT / "docs").glob("*.md")))
    return {
        f"{module}.{name}": _members(getattr(importlib.import_module(module), name))
        for module, names in _NAMES_IN_DOCS.findall(pages)
        for name in re.findall(r"`(\w+)`", names)
    }


def _members(value):
    if inspect.isfunction(value):
        return _arguments(value)
    if not inspect.isclass(value) or not value.__module__.startswith("promptmill"):
        return {}
    own = [base for base in value.__mro__ if base.__module__.startswith("promptmill")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    members = {name: getattr(value, name, None) for name in sorted(names) if name == "__init__" or name[0] != "_"}
    return {name: _arguments(member) if inspect.isfunction(member) else {} for name, member in members.items()}


def _arguments(function):
    parameters = inspect.signature(function).parameters.values()
    return {
        "positions": {p.name: place for place, p in enumerate(parameters) if p.kind is not p.KEYWORD_ONLY},
        "keywords": {p.name: True for p in parameters if p.kind is p.KEYWORD_ONLY},
        "optional": {p.name: True for p in parameters if p.default is not p.empty},
    }


def surface(service):
    openapi = service.http.get("/openapi.json").json()
    return {"commands": commands(), "variables": variables(), "routes": routes(openapi), "python": python_names()}


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        started = Service(Path(folder), model=write_tiny_llama(Path(folder, "model")))
        try:
            parts = {part: entries.items() for part, entries in surface(started).items()}
        finally:
            started.close()
    lines = (json.dumps([part, *entry]) + "\n" for part, entries in parts.items() for entry in entries)
    (FOLDER / f"{sys.argv[1]}.jsonl").write_text("".join(lines))
