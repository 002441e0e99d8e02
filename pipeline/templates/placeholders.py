"""Columns that a template names in the syntax of another tool, which Jinja would leave as text."""

import re
from collections.abc import Iterable

from promptmill.core.validation import printable
from promptmill.files.records import column_key

_NAME = r"(?P<name>[^\W\d][\w -]{0,199}?)"
_WORD = r"(?P<name>[^\W\d]\w{1,199})"
_JINJA = re.compile(r"\{%[-+]?\s*raw\b.*?(?:endraw|\Z)|\{\{.*?(?:\}\}|\Z)|\{%.*?(?:%\}|\Z)|\{#.*?(?:#\}|\Z)", re.DOTALL)
_LATEX = re.compile(r"\\[a-zA-Z]{2,}(?:\{[^{}]*\})+|[_^]\{\w\}|\$[^$\n]{0,80}[^$\s]\$(?!\w)")
_PLACEHOLDERS = [
    re.compile(pattern)
    for pattern in (
        rf"[$#%]?\{{ ?{_NAME}(?:[.\[][\w.\[\]'\"]{{1,80}})?(?:![rsa])?(?::[-<>^+,.\d]{{1,9}}[a-z%]?)? ?\}}\}}?",
        rf"\{{ ?(?:row|item|example|df|data)(?:\.|\[['\"]?){_NAME}(?:['\"]?\])? ?\}}",
        rf"\{{ \{{ ?{_NAME} ?\}} ?\}}",
        rf"(?<![\w$])\${_WORD}\b",
        rf"\$\({_NAME}\)",
        rf"%\({_NAME}\)[-\d.]{{0,9}}[sdfr]",
        rf"%{_WORD}%",
        rf"\[\[ ?{_NAME} ?\]\]",
        rf"\(\( ?{_NAME} ?\)\)",
        rf"<< ?{_NAME} ?>>",
        rf"<%= ?{_NAME} ?%>",
        rf"\*\|{_NAME}\|\*",
    )
]
# Prompts also use these as tags, and to show the form of an answer. They count only where no column is filled in.
_DOUBTFUL_PLACEHOLDERS = [
    re.compile(pattern)
    for pattern in (rf"(?<!\w)<{_NAME}>(?! (?:tag|element))", rf"(?<![\w\]])\[{_NAME}\](?![(\[:])", rf"«{_NAME}»")
]


def foreign_placeholder(source: str, columns: Iterable[str]) -> str | None:
    """A message, if the template names one of the columns as {name}, $name, <name> or the like."""
    keys = set(map(column_key, columns))
    text = _LATEX.sub("\0", _JINJA.sub("\0", source))
    closed_tags = set(re.findall(r"</([\w -]+)>", text))
    for pattern in _PLACEHOLDERS + ([] if "{{" in source else _DOUBTFUL_PLACEHOLDERS):
        for found in pattern.finditer(text):
            if (key := column_key(found["name"])) in keys and not (found[0][0] == "<" and found["name"] in closed_tags):
                return printable(
                    f"`{found[0]}` would reach the model as it stands. Write {{{{ {key} }}}} for the column, "
                    "or put {% raw %} and {% endraw %} around it if it is meant as text"
                )
    return None
