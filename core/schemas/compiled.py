"""A JSON schema, made into a grammar for writing answers and a check of what was written."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NoReturn

import jsonschema_rs
from llguidance import LLMatcher

from promptmill.core.schemas.alternatives import REFERENCES
from promptmill.core.schemas.document import MAX_SCHEMA_DEPTH, Document, Keywords, Part, SchemaError, walk
from promptmill.core.schemas.faults import Fault, earliest, too_deep
from promptmill.core.schemas.narrowing import narrowed
from promptmill.core.schemas.patterns import PATTERN_OPTIONS, portable

MAX_SCHEMA_BYTES = 2**20
MAX_ANSWER_DEPTH = 128
# Fixed separators rule out endless whitespace.
JSON_OPTIONS: Any = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_DRAFTS: dict[str, Any] = {
    "2020-12": jsonschema_rs.Draft202012Validator,
    "2019-09": jsonschema_rs.Draft201909Validator,
    "draft-07": jsonschema_rs.Draft7Validator,
    "draft-06": jsonschema_rs.Draft6Validator,
    "draft-04": jsonschema_rs.Draft4Validator,
}


@dataclass(frozen=True, eq=False)
class CompiledSchema:
    grammar: str  # for llguidance. What it allows may still break the schema: ask `fault`.
    narrowed: Keywords  # the schema that the grammar was made of, for use inside a larger grammar
    patterns: tuple[str, ...]  # those in `narrowed`
    forbids_repeats: bool
    _validator: Any

    def fault(self, text: bytes) -> Fault | None:
        """The first place at which the text breaks the schema as its user wrote it."""
        if fault := too_deep(text, MAX_ANSWER_DEPTH):
            return fault
        try:
            value = json.loads(text)
            return None if self._validator.is_valid(value) else earliest(text, self._validator.iter_errors(value))
        except ValueError as error:
            return Fault(0, len(text), f"it is not usable JSON: {error}")


def compile_schema(schema: Keywords) -> CompiledSchema:
    """Raises SchemaError."""
    try:
        return _compile(json.dumps(schema, separators=(",", ":")))
    except RecursionError:
        raise _too_deep() from None


@lru_cache(maxsize=32)
def _compile(source: str) -> CompiledSchema:
    if len(source) > MAX_SCHEMA_BYTES:
        raise SchemaError("", f"it is over {MAX_SCHEMA_BYTES >> 20} MiB; leave out descriptions and unused parts")
    if too_deep(source.encode(), MAX_SCHEMA_DEPTH):
        raise _too_deep()
    schema = json.loads(source)
    declared = str(schema.get("$schema"))
    parts = [_tidied(part) for part in walk(Part("", schema))]
    try:
        document = Document(schema)
        validator = _validator(document, parts, declared)
        narrow = narrowed(document)
        grammar = LLMatcher.grammar_from_json_schema(json.dumps(narrow), overrides=JSON_OPTIONS)
    except SchemaError:
        raise
    except (ValueError, TypeError, AttributeError, LookupError) as error:
        # A draft checks only the keywords that it knows, and only the parts that lie where it expects them.
        raise SchemaError("", f"a keyword has a value of the wrong kind ({error}); declare its draft") from None
    if objection := LLMatcher.validate_grammar(grammar):
        raise SchemaError("", f"{' '.join(objection.split())[:300]}; split it into smaller schemas")
    written = [part.keywords for part in walk(Part("", narrow))]
    patterns = [rule["pattern"] for rule in written if "pattern" in rule]
    patterns += [pattern for rule in written for pattern in rule.get("patternProperties", ())]
    forbids_repeats = any(part.keywords.get("uniqueItems") or part.keywords.get("minProperties") for part in parts)
    return CompiledSchema(grammar, narrow, tuple(dict.fromkeys(patterns)), forbids_repeats, validator)


def _tidied(part: Part) -> Part:
    keywords = part.keywords
    keywords.pop("$schema", None)  # it may name a file that cannot be fetched
    if keywords.get("required") == []:  # draft 4 forbids it
        del keywords["required"]
    if isinstance(keywords.get("pattern"), str):
        keywords["pattern"] = portable(keywords["pattern"])
    if isinstance(keywords.get("patternProperties"), dict):
        keywords["patternProperties"] = {portable(key): rule for key, rule in keywords["patternProperties"].items()}
    return part


def _validator(document: Document, parts: list[Part], declared: str) -> Any:
    """Many schemas declare no draft or the wrong one, so the first in which this one is valid is used."""
    errors = []
    for draft in sorted(_DRAFTS, key=lambda name: name not in declared):
        try:
            return _DRAFTS[draft](
                document.root.keywords, validate_formats=True, retriever=_refuse, pattern_options=PATTERN_OPTIONS
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            errors.append(error)
    path = "".join(f"/{step}" for step in getattr(errors[0], "instance_path", ()))
    for part in [] if path else parts:  # the library does not say where a bad reference is
        for keyword in REFERENCES:
            if isinstance(part.keywords.get(keyword), str):
                document.target(part, keyword)
    cause = str(errors[0]).splitlines()[0][:300]
    if path.endswith("/required"):
        raise SchemaError(path, f'{cause}; list the keys beside `properties`, as in "required": ["name"]')
    raise SchemaError(path, f"{cause}; correct or remove it")


def _refuse(uri: str) -> NoReturn:
    raise ValueError("a schema cannot refer to other files or addresses")


def _too_deep() -> SchemaError:
    return SchemaError("", f"it is nested over {MAX_SCHEMA_DEPTH} deep; move inner parts to `$defs`")
