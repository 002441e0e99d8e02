"""What a block of calls may hold: a grammar to write it by, and a check of what was written."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from promptmill.core.requests import JobRequest
from promptmill.core.schemas.compiled import JSON_OPTIONS, compile_schema
from promptmill.core.schemas.document import SchemaError
from promptmill.core.schemas.faults import Fault
from promptmill.core.tools import require_enforceable
from promptmill.worker.engine.answers.structured.json_text import value_end
from promptmill.worker.engine.answers.tools.formats import CallFormat
from promptmill.worker.engine.answers.tools.notations import Call, Schemas

_HEAD = re.compile(rb'\{"name": "([^"]+)", "\w+": ')


class Span(NamedTuple):
    """Where a call's arguments lie."""

    name: str
    start: int
    end: int


class CallRules:
    def __init__(self, call_format: CallFormat, schemas: Schemas, allows_several: bool) -> None:
        self.format = call_format
        self.schemas = schemas
        self.allows_several = allows_several
        self._compiled = {name: compile_schema(schema) for name, schema in schemas.items()}
        self.patterns = tuple(pattern for schema in self._compiled.values() for pattern in schema.patterns)
        self.forbids_repeats = any(schema.forbids_repeats for schema in self._compiled.values())
        self.grammar = self._grammar()

    def fault(self, text: bytes) -> Fault | None:
        for name, start, end in spans(text):
            if fault := self._compiled[name].fault(text[start:end]):
                return fault._replace(start=start + fault.start, end=start + fault.end)
        return None

    def as_json(self, calls: list[Call]) -> list[tuple[str, str]] | None:
        """Calls that were read in another notation, or None unless all are valid."""
        try:
            texts = [(name, json.dumps(arguments, ensure_ascii=False, allow_nan=False)) for name, arguments in calls]
            are_valid = all(name in self._compiled and not self._compiled[name].fault(t.encode()) for name, t in texts)
        except ValueError:
            return None
        return texts[: None if self.allows_several else 1] if texts and are_valid else None

    def _grammar(self) -> str:
        """It includes what follows the arguments, since one token often spans both."""
        more = ' (", " call)*' if self.allows_several else ""
        block = f'"[" call{more} "]"' if self.format.is_list else "call"
        line_break = json.dumps(self.format.line_break) if self.format.line_break else ""
        calls = (f"{json.dumps(self.format.head(name))} arguments_{n}" for n, name in enumerate(self._compiled))
        rules = [f'start: ("\\n" | " ")? {block} {line_break}', f'call: ({" | ".join(calls)}) "}}"']
        for number, schema in enumerate(self._compiled.values()):
            rules.append(f"arguments_{number}: %json {json.dumps(schema.narrowed | {'x-guidance': JSON_OPTIONS})}")
        return "\n".join(rules)


def rules_for(request: JobRequest, call_format: CallFormat) -> CallRules:
    """Equal requests get the same object, and so share a compiled grammar."""
    schemas = {tool.function.name: tool.function.arguments_schema for tool in request.callable_tools}
    try:
        return _rules(call_format, json.dumps(schemas), request.may_call_several and not call_format.is_single)
    except SchemaError:
        require_enforceable(request.tools or [])  # to name the tool
        raise


@lru_cache(maxsize=32)
def _rules(call_format: CallFormat, schemas: str, allows_several: bool) -> CallRules:
    return CallRules(call_format, json.loads(schemas), allows_several)


def spans(block: bytes) -> Iterator[Span]:
    """The block follows the grammar, and may be unfinished."""
    end = 0
    while head := _HEAD.search(block, end):
        end = value_end(block, head.end())
        yield Span(head[1].decode(), head.end(), end)
