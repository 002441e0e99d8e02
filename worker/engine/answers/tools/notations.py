"""Reads the calls that some families write in a notation of their own. A reader raises ValueError on other text."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

Call = tuple[str, dict[str, Any]]  # a name and arguments
Schemas = dict[str, dict[str, Any]]  # of the arguments, by name

_XML_PARAMETER = re.compile(r"\s*<parameter=([^>]+)>\n?(.*?)\n?</parameter>", re.DOTALL)
_GEMMA_QUOTE = '<|"|>'
_GEMMA_KEY = re.compile(r"(?<=[{,])\s*([^\s{}\[\],:][^{}\[\],:]*):")


def read_xml(text: str, schemas: Schemas) -> list[Call]:
    """Qwen3.5 writes strings without quotes, so only the schema tells "12" from 12."""
    name, body = _parts(r"<function=([^>]+)>(.*)</function>\s*</tool_call>", text)
    if _XML_PARAMETER.sub("", body).strip():
        raise ValueError("text between the parameters")
    rules = schemas.get(name, {}).get("properties", {})
    return [(name, {key: _xml_value(value, rules.get(key)) for key, value in _XML_PARAMETER.findall(body)})]


def read_gemma(text: str, schemas: Schemas) -> list[Call]:
    """It is JSON with bare keys, and with a token for a quotation mark."""
    name, body = _parts(r"call:([^{]+)(\{.*\})\s*<tool_call\|>", text)
    pieces = [
        json.dumps(piece) if index % 2 else _GEMMA_KEY.sub(lambda key: f"{json.dumps(key[1])}:", piece)
        for index, piece in enumerate(body.split(_GEMMA_QUOTE))
    ]
    return [(name, json.loads("".join(pieces)))]


def read_mistral(text: str, schemas: Schemas) -> list[Call]:
    name, body = _parts(r"([^\[]+)(?:\[CALL_ID\]\w*)?\[ARGS\](\{.*\})", text)
    return [(name, json.loads(body))]


def read_python(text: str, schemas: Schemas) -> list[Call]:
    (source,) = _parts(r"(\[.*\])\s*<\|tool_call_end\|>", text)
    try:
        listed = ast.parse(source, mode="eval").body
    except (SyntaxError, MemoryError) as error:  # the second is the parser's word for too deep
        raise ValueError(error) from None
    calls = listed.elts if isinstance(listed, ast.List) else []
    return [_python_call(call, source) for call in calls]


def write_python(call: Call) -> str:
    name, arguments = call
    listed = ", ".join(f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in arguments.items())
    return f"{name}({listed})"


def _parts(pattern: str, text: str) -> tuple[str, ...]:
    if (found := re.fullmatch(pattern, text.strip(), re.DOTALL)) is None:
        raise ValueError("not a call")
    return found.groups()


def _python_call(call: ast.expr, source: str) -> Call:
    if not isinstance(call, ast.Call) or call.args or not all(keyword.arg for keyword in call.keywords):
        raise ValueError("not a call with named arguments")
    values = {str(own.arg): _literal(ast.get_source_segment(source, own.value) or "") for own in call.keywords}
    return ast.unparse(call.func), values


def _literal(text: str) -> Any:
    """Models mix JSON's spelling with Python's."""
    with suppress(ValueError):
        return json.loads(text)
    try:
        return json.loads(json.dumps(ast.literal_eval(text.strip())))
    except (SyntaxError, TypeError, MemoryError) as error:
        raise ValueError(error) from None


def _xml_value(text: str, rule: Any) -> Any:
    options = [rule, *rule.get("anyOf", ()), *rule.get("oneOf", ())] if isinstance(rule, dict) else []
    kinds = str([option.get("type") for option in options if isinstance(option, dict)])
    if "string" not in kinds or ("null" in kinds and text in ("null", "None")):
        with suppress(ValueError):
            return _literal(text)
    return text
