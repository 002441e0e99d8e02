"""A Jinja environment for templates from strangers.

Jinja's own sandbox keeps Python's internals out of reach, but lets `'a' * 10**10` or two nested loops run. Here only
listed syntax, filters and methods exist, and every value computed and every turn of a loop is paid for from a budget.
"""

import json
from collections.abc import Callable, Iterator, Mapping, MappingView, Set, ValuesView
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer

from promptmill.files.records import OverLimit

MAX_CHARS = 2**22  # for all that one rendering computes and prints
# Counted and not timed, so that every machine accepts the same templates. What a row leaves unspent is saved up.
_OPERATIONS_PER_ROW = 20_000
_MAX_SAVED_OPERATIONS = 1_000_000
_OPERATIONS_PER_CELL_CHAR = 4  # for a row that has a budget of its own, in place of savings
_CHARS_PER_OPERATION = 128
_MAX_NUMBER_BITS = 256

_FREE = (nodes.Template, nodes.Output, nodes.TemplateData, nodes.Const, nodes.Name, nodes.If, nodes.For, nodes.Assign)
_PARTS = (nodes.Operand, nodes.Keyword, nodes.Pair, nodes.Slice)
_METERED = (
    *(nodes.Getattr, nodes.Getitem, nodes.Filter, nodes.Test, nodes.Call, nodes.CondExpr, nodes.Compare, nodes.Concat),
    *(nodes.List, nodes.Dict, nodes.Tuple, nodes.And, nodes.Or, nodes.Not, nodes.Neg, nodes.Pos),
    *(nodes.Add, nodes.Sub, nodes.Mul, nodes.Div, nodes.FloorDiv, nodes.Mod),
)
_QUICK_FILTERS = ("count", "d", "default", "first", "last", "length")  # whatever the size of their input
_FILTERS = (
    *("abs", "capitalize", "dictsort", "float", "int", "items", *_QUICK_FILTERS),
    *("list", "lower", "map", "max", "min", "reject", "rejectattr", "reverse", "select", "selectattr", "sort"),
    *("string", "title", "trim", "truncate", "unique", "upper", "wordcount"),
)
_METHODS = {
    *("lower", "upper", "title", "capitalize", "strip", "lstrip", "rstrip", "split", "splitlines", "startswith"),
    *("endswith", "removeprefix", "removesuffix", "get", "items", "keys", "values", "cycle"),
}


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
        self.filters = {name: self._metered(self.filters[name], name) for name in _FILTERS} | {
            "join": self._join,
            "replace": self._replace,
            "round": lambda number, precision=0: round(float(self._read(number)), precision),
            "tojson": lambda value: self._pay(_as_json(value)),
            "fromjson": lambda text: self._pay(json.loads(self._read(text))),
            # A filter that takes the context is never run while the template is compiled.
            "$pay": pass_context(lambda _, value: self._pay(value)),
            "$read": pass_context(lambda _, value: self._read(value)),
            "$print": pass_context(lambda _, value: self._pay(_printed(value))),
            "$turns": pass_context(lambda _, items: self._turns(items)),
        }
        self.tests |= {  # given text, the % in Jinja's own would format it
            "divisibleby": lambda number, by: int(number) % int(by) == 0,
            "even": lambda number: int(number) % 2 == 0,
            "odd": lambda number: int(number) % 2 == 1,
        }
        self.tests = {name: self._metered(test, name) for name, test in self.tests.items()}
        self._chars_left, self._operations_left = 0, _MAX_SAVED_OPERATIONS

    def prepare(self, tree: nodes.Template) -> Callable[[Mapping[str, Any], int | None], str]:
        template = self.from_string(_Meter().visit(tree).set_environment(self))

        def render(variables: Mapping[str, Any], cell_chars: int | None) -> str:
            spare = self._operations_left if cell_chars is None else _OPERATIONS_PER_CELL_CHAR * cell_chars
            self._chars_left = MAX_CHARS
            self._operations_left = min(_MAX_SAVED_OPERATIONS, spare + _OPERATIONS_PER_ROW)
            return template.render(variables)

        return render

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        owner, name = getattr(function, "__self__", None), getattr(function, "__name__", "this")
        kwargs.pop("_loop_vars", None)
        if isinstance(owner, str) and name == "replace":
            return self._replace(owner, *args, **kwargs)
        if isinstance(owner, str) and name == "join":
            return self._join(args[0], owner)
        if function is self.globals["range"] or (isinstance(owner, str | Mapping | LoopContext) and name in _METHODS):
            self._read([owner if isinstance(owner, str) else None, *args])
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
        self._charge(str(self._read(text)).count(str(old)) * len(str(new)))
        return str(text).replace(str(old), str(new), count)

    def _metered(self, function: Any, name: str) -> Callable[..., Any]:
        """`map` and `select` call filters and tests where the meter on the syntax cannot see them."""

        @wraps(function)
        def metered(*args: Any, **kwargs: Any) -> Any:
            result = function(*(args if name in _QUICK_FILTERS else self._read(args)), **kwargs)
            return self._pay(list(self._turns(result)) if isinstance(result, Iterator) else result)

        return metered

    def _turns(self, items: Any) -> Iterator[Any]:
        for item in items:
            self._charge(1)
            yield item

    def _read(self, value: Any) -> Any:
        """Searching or comparing a value takes time, but makes no characters."""
        return self._pay(value, is_made=False)

    def _pay(self, value: Any, is_made: bool = True) -> Any:
        pending = [value]
        while pending:
            item = pending.pop()
            if is_made and isinstance(item, int) and item.bit_length() > _MAX_NUMBER_BITS:
                raise SecurityError("a number grew too large")
            if not isinstance(item, str) and isinstance(item, Mapping | Set | ValuesView | list | tuple):
                pending += [*item, *item.values()] if isinstance(item, Mapping) else item
            size = len(item) if isinstance(item, str | dict | list | tuple | range) else 1
            self._charge(
                size * is_made, 1 + (size if isinstance(item, range) and not is_made else size // _CHARS_PER_OPERATION)
            )
        return value

    def _charge(self, chars: int, operations: int = 1) -> None:
        self._chars_left -= chars
        self._operations_left -= operations
        if self._chars_left < 0:
            raise SecurityError(f"it makes more than the limit of {MAX_CHARS:,} characters")
        if self._operations_left < 0:  # the template as a whole is at fault, not one row
            raise OverLimit(f"the template is too slow; the limit is {_OPERATIONS_PER_ROW:,} operations a row")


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
        elif isinstance(node, nodes.Compare | nodes.Operand):
            node.expr = _through("$read", node.expr)
        elif isinstance(node, nodes.Output | nodes.Concat):  # each part is paid for before they are joined
            node.nodes = [_through("$print", child) for child in node.nodes]
        return _through("$pay", node) if isinstance(node, _METERED) and not is_target else node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
