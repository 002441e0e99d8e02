"""Renders a model's chat template in the environment that such templates are written for."""

import json
import re
from datetime import datetime
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from promptmill.models.errors import ModelError
from promptmill.models.plain_text import MARK

Messages = list[dict[str, Any]]


class TemplateRefusal(Exception):
    """The template cannot render this conversation."""


class ChatTemplate:
    def __init__(self, text: str, special_tokens: dict[str, str], origin: str) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[jinja2.ext.loopcontrols, _GenerationTag]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _refuse, "tools": None, "documents": None, **special_tokens}
        try:
            self._template = environment.from_string(text)
        except jinja2.TemplateSyntaxError as error:
            raise ModelError(f"The chat template of {origin} is broken at line {error.lineno}: {error}") from None
        self._template.globals = dict(self._template.globals)  # each rendering copies them, and a ChainMap slowly

    def render(self, messages: Messages, today: datetime, variables: dict[str, Any]) -> str:
        fixed = {"messages": messages, "strftime_now": today.strftime}
        try:
            return self._template.render({"add_generation_prompt": True, **variables, **fixed})
        except Exception as error:  # a template is a program, and the request supplies its variables
            raise TemplateRefusal(str(error)) from None


def chatml(messages: Messages) -> str:
    turns = (f"<|im_start|>{message['role']}\n{message['content']}<|im_end|>\n" for message in messages)
    return "".join(turns) + "<|im_start|>assistant\n"


def refuse_system_turns(messages: Messages) -> None:
    if any(message["role"] == "system" for message in messages):
        raise TemplateRefusal("the model has no system turn. Put the instruction in the user's message.")


class _GenerationTag(jinja2.ext.Extension):
    """{% generation %} marks the assistant's text for training, and renders as its body."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    text = json.dumps(value, ensure_ascii=ensure_ascii, **options)  # Jinja's own filter escapes HTML
    return re.sub(r"\\(u0000|.)", lambda escape: MARK if escape[1] == "u0000" else escape[0], text)  # marks stay


def _refuse(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
