"""A Jinja environment for templates from strangers.

Jinja's own sandbox keeps Python's internals out of reach, but lets `'a' * 10**10` or two nested loops run. Here only
listed syntax, filters and methods exist, and every value computed and every turn of a loop is paid for from a budget.
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping, MappingView, Set, ValuesView
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

MAX_CHARS = 2**22  # for all that one rendering computes and prints
_BURST_CPU_S = 1.0
_CPU_S_PER_RENDERING = 0.005
_MAX_NUMBER_BITS = 256

_FREE = (nodes.Template, nodes.Output, nodes.TemplateData, nodes.Const, nodes.Name, nodes.If, nodes.For, nodes.Assign)
_PARTS = (nodes.Operand, nodes.Keyword, nodes.Pair, nodes.Slice)
_METERED = (
    *(nodes.Getattr, nodes.Getitem, nodes.Filter, nodes.Test, nodes.Call, nodes.CondExpr, nodes.Compare, nodes.Concat),
    *(nodes.List, nodes.Dict, nodes.Tuple, nodes.And, nodes.Or, nodes.Not, nodes.Neg, nodes.Pos),
    *(nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod),
)
_FILTERS = (
    *("abs", "capitalize", "count", "d", "default", "dictsort", "first", "float", "int", "items", "last", "length"),
    *("list", "lower", "map", "max", "min", "reject", "rejectattr", "reverse", "select", "selectattr", "sort"),
    *("string", "title", "trim", "truncate", "unique", "upper", "wordcount"),
)
_METHODS = {
    *("lower", "upper", "title", "capitalize", "strip", "lstrip", "rstrip", "split", "splitlines", "startswith"),
    *("endswith", "removeprefix", "removesuffix", "get", "items", "keys", "values", "cycle"),
}


class TooSlowError(Exception):
    """The template as a whole is at fault, not one row."""


class _Missing(StrictUndefined):
    """Fails when printed, but lets `{% if context %}` ask about a field that only some rows have."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


class Sandbox(ImmutableSandboxedEnvironment):
    """Holds its budget, so it serves one thread."""

    intercepted_binops = frozenset({"*", "%"})

    def __init__(self) -> None:
        super().__init__(undefined=_Missing, optimized=False, trim_blocks=True, lstrip_blocks=True)
        self.globals = {"range": self.globals["range"]}
        self.filters = {name: self._timed(self.filters[name]) for name in _FILTERS} | {
            "join": self._join,
            "replace": self._replace,
            "round": lambda number, precision=0: round(float(number), precision),
            "tojson": lambda value: self._pay(_as_json(value)),
            "fromjson": lambda text: self._pay(json.loads(text)),
            # A filter that takes the context is never run while the template is compiled.
            "$pay": pass_context(lambda _, value: self._pay(value)),
            "$print": pass_context(lambda _, value: self._pay(_printed(value))),
            "$turns": pass_context(lambda _, items: self._turns(items)),
        }
        self.tests |= {  # given text, the % in Jinja's own would format it
            "divisibleby": lambda number, by: int(number) % int(by) == 0,
            "even": lambda number: int(number) % 2 == 0,
            "odd": lambda number: int(number) % 2 == 1,
        }
        self._chars_left = 0
        self._cpu_s_left = _BURST_CPU_S
        self._deadline = 0.0

    def prepare(self, tree: nodes.Template) -> Callable[[Mapping[str, Any]], str]:
        template = self.from_string(_Meter().visit(tree).set_environment(self))

        def render(variables: Mapping[str, Any]) -> str:
            self._chars_left = MAX_CHARS
            self._deadline = time.thread_time() + min(_BURST_CPU_S, self._cpu_s_left + _CPU_S_PER_RENDERING)
            try:
                return template.render(variables)
            finally:
                self._cpu_s_left = self._deadline - time.thread_time()

        return render

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "this")
        kwargs.pop("_loop_vars", None)
        if isinstance(owner, str) and name == "replace":
            return self._replace(owner, *args, **kwargs)
        if isinstance(owner, str) and name == "join":
            return self._join(args[0], owner)
        if function is self.globals["range"] or (isinstance(owner, str | Mapping | LoopContext) and name in _METHODS):
            return function(*args, **kwargs)
        raise SecurityError(f"{name}() is not available in templates")

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator == "%" and isinstance(left, str):
            raise SecurityError("formatting with % is not available in templates")
        for sequence, times in ((left, right), (right, left)):
            if operator == "*" and isinstance(sequence, str | list | tuple) and isinstance(times, int):
                self._charge(len(sequence) * max(times, 0))
        return super().call_binop(context, operator, left, right)

    def _join(self, items: Any, separator: Any = "") -> str:
        texts = [self._pay(_printed(item)) for item in items]
        self._charge(len(texts) * len(str(separator)))
        return str(separator).join(texts)

    def _replace(self, text: Any, old: Any, new: Any, count: int = -1) -> str:
        self._charge(str(text).count(str(old)) * len(str(new)))
        return str(text).replace(str(old), str(new), count)

    def _timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """`map` calls filters where the meter on the syntax cannot see them."""

        @wraps(function)
        def timed(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            return self._pay(list(self._turns(result)) if isinstance(result, Iterator) else result)

        return timed

    def _turns(self, items: Any) -> Iterator[Any]:
        for item in items:
            self._charge(1)
            yield item

    def _pay(self, value: Any) -> Any:
        pending = [value]
        while pending:
            item = pending.pop()
            if isinstance(item, int) and item.bit_length() > _MAX_NUMBER_BITS:
                raise SecurityError("a number grew too large")
            if not isinstance(item, str) and isinstance(item, Mapping | Set | ValuesView | list | tuple):
                pending += [*item, *item.values()] if isinstance(item, Mapping) else item
            self._charge(len(item) if isinstance(item, str | dict | list | tuple | range) else 1)
        return value

    def _charge(self, chars: int) -> None:
        self._chars_left -= chars
        if self._chars_left < 0:
            raise SecurityError(f"it makes more than the limit of {MAX_CHARS:,} characters")
        if time.thread_time() > self._deadline:
            raise TooSlowError(f"the template is too slow; the limit is {_CPU_S_PER_RENDERING * 1000:g} ms a row")


def _printed(value: Any) -> str:
    if isinstance(value, Mapping | MappingView | list):
        return _as_json(value)
    if callable(value) and not isinstance(value, _Missing):
        raise TypeError(f"`{getattr(value, '__name__', 'this')}` is a function; put () after it to call it")
    return "" if value is None else str(value)


def _as_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=_plain)


def _plain(value: Any) -> Any:
    """A whole row, or a view such as `row.keys()`."""
    return dict(value) if isinstance(value, Mapping) else list(value)


class _Meter(NodeTransformer):
    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        if type(node) not in (*_FREE, *_PARTS, *_METERED) or getattr(node, "recursive", False):
            name = "**" if isinstance(node, nodes.Pow) else type(node).__name__.lower()
            raise TemplateSyntaxError(f"`{name}` is not available in templates", node.lineno)
        is_target = getattr(node, "ctx", "load") != "load"
        node = super().generic_visit(node)
        if isinstance(node, nodes.For):
            node.iter = _through("$turns", node.iter)
        elif isinstance(node, nodes.Output | nodes.Concat):  # each part is paid for before they are joined
            node.nodes = [_through("$print", child) for child in node.nodes]
        return _through("$pay", node) if isinstance(node, _METERED) and not is_target else node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
