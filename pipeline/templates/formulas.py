"""Templates that give a value in place of text, and expressions that are true or false of a row."""

import math
import re
from collections.abc import Mapping
from typing import Annotated, Any

from jinja2 import Undefined, nodes
from pydantic import AfterValidator, Field, ValidationInfo

from promptmill.core.fields import FilledText
from promptmill.files.jsonl import parse_json
from promptmill.files.text import has_undecoded_bytes
from promptmill.pipeline.templates.columns import RowError
from promptmill.pipeline.templates.conditions import ConditionRules
from promptmill.pipeline.templates.mistakes import TemplateMistake
from promptmill.pipeline.templates.rules import Rules
from promptmill.pipeline.templates.sandbox import RESULT, as_json
from promptmill.pipeline.templates.template import ACCEPTED_EARLIER, MAX_TEMPLATE_CHARS, Template

_LONE_EXPRESSION = re.compile(r"\s*\{\{-?((?:(?!\{\{|\}\}).)*?)-?\}\}\s*", re.DOTALL)
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")


class Formula:
    """A template that is only {{ an expression }} gives its value, such as a number or a list. Any other gives text."""

    def __init__(self, source: str, *, decimal_comma: bool = False) -> None:
        """Raises ValueError."""
        kind = _Value if _LONE_EXPRESSION.fullmatch(source) else Template
        self.template = kind(source, decimal_comma=decimal_comma)

    def value(self, cells: Mapping[str, Any]) -> Any:
        """Raises RowError."""
        return self.template.evaluate(cells)


class Predicate:
    def __init__(self, expression: str, *, decimal_comma: bool = False) -> None:
        """Raises ValueError."""
        if not _LONE_EXPRESSION.fullmatch(expression):
            if "}}" in _QUOTED.sub("", expression):
                raise ValueError("it takes no braces")
            expression = f"{{{{ {expression} }}}}"
        self.template = _Truth(expression, decimal_comma=decimal_comma)
        self.bare_columns = self.template.bare_columns  # those that stand alone as a condition

    def __call__(self, cells: Mapping[str, Any]) -> bool | None:
        """None if a missing value leaves it open. Raises RowError."""
        truth: bool | None = self.template.evaluate(cells)
        return truth


class _Value(Template):
    def _with_rules(self, tree: nodes.Template, decimal_comma: bool) -> nodes.Template:
        value = Rules(self._sandbox, decimal_comma).visit(_expression_in(tree))
        return _giving(self._sandbox.node_for(lambda value: _storable(self._sandbox.pay(value)), [value], is_free=True))


class _Truth(Template):
    def _with_rules(self, tree: nodes.Template, decimal_comma: bool) -> nodes.Template:
        rules = ConditionRules(self._sandbox, decimal_comma)
        self.bare_columns = rules.bare_columns
        if isinstance(expression := _expression_in(tree), nodes.Tuple):
            raise ValueError("it has a comma; join conditions with `and`, and write a number such as 0.5 with a point")
        if isinstance(expression, nodes.Const) and isinstance(expression.value, str):
            raise ValueError("all of it is in quotes, which makes it text")
        return _giving(rules.truth(expression))


def _expression_in(tree: nodes.Template) -> nodes.Expr:
    return next(n for output in tree.find_all(nodes.Output) for n in output.nodes if type(n) is not nodes.TemplateData)


def _giving(value: nodes.Expr) -> nodes.Template:
    return nodes.Template([nodes.Assign(nodes.Name(RESULT, "store"), value, lineno=1)], lineno=1)


def _storable(value: Any) -> Any:
    kind = type(value)
    if (kind is str and not has_undecoded_bytes(value)) or kind is int or kind is bool or value is None:
        return value
    if kind is float and math.isfinite(value):
        return value
    if kind is Undefined:  # of an `if` without an `else`
        return None
    try:
        return parse_json(as_json(value))
    except ValueError as error:
        raise RowError(f"the template's value cannot be stored: {error}") from None


def _is_condition(expression: str, info: ValidationInfo) -> str:
    if info.context == ACCEPTED_EARLIER:
        return expression
    try:
        Predicate(expression)
    except ValueError as error:
        cause = error.cause if isinstance(error, TemplateMistake) else error
        raise ValueError(f"is not an expression such as `score >= 0.8 and label == 'yes'`: {cause}") from None
    return expression


Condition = Annotated[FilledText, Field(max_length=MAX_TEMPLATE_CHARS), AfterValidator(_is_condition)]
