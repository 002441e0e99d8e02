"""A Jinja environment for templates from strangers.

Jinja's own sandbox keeps Python's internals out of reach, but lets `'a' * 10**10` or two nested loops run. Here only
listed syntax, filters and methods exist, and every value computed and every turn of a loop is paid for from a budget.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Set, ValuesView
from functools import wraps
from typing import Any

from jinja2 import StrictUndefined, TemplateSyntaxError, nodes, pass_context
from jinja2.exceptions import SecurityError
from jinja2.runtime import Context, LoopContext
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range
from jinja2.visitor import NodeTransformer

from promptmill.files.records import OverLimit

RESULT = "the_result_of_this_expression"
MAX_CHARS = 2**22  # for all that one rendering computes and prints
# Counted and not timed, so that every machine accepts the same templates.
_OPERATIONS_PER_ROW = 20_000
_MAX_SPARE_OPERATIONS = 1_000_000 - _OPERATIONS_PER_ROW
_OPERATIONS_PER_CELL_CHAR = 4  # what a row earns beyond that, up to the spare ones
_CHARS_PER_OPERATION = 128
_MAX_NUMBER_BITS = 256
_SMALL = frozenset({int, float, bool, type(None)})
_FREE_FILTER = "$free"

_FREE = (nodes.Template, nodes.Output, nodes.TemplateData, nodes.Const, nodes.Name, nodes.If, nodes.For, nodes.Assign)
_PARTS = (nodes.Keyword, nodes.Pair)
_METERED = (
    *(nodes.Getattr, nodes.Getitem, nodes.Filter, nodes.Call, nodes.CondExpr, nodes.Concat),
    *(nodes.List, nodes.Dict, nodes.Tuple, nodes.And, nodes.Or, nodes.Not, nodes.Neg, nodes.Pos),
)
_QUICK_FILTERS = ("count", "d", "default", "first", "last", "length")  # whatever the size of their input
_FILTERS = (
    *("abs", "capitalize", "dictsort", "float", "int", "items", *_QUICK_FILTERS),
    *("list", "lower", "map", "max", "min", "reject", "rejectattr", "reverse", "select", "selectattr", "sort"),
    *("string", "title", "trim", "truncate", "unique", "upper", "wordcount"),
)
METHODS = {
    *("lower", "upper", "title", "capitalize", "strip", "lstrip", "rstrip", "split", "splitlines", "startswith"),
    *("endswith", "removeprefix", "removesuffix", "get", "items", "keys", "values", "cycle", "replace", "join"),
}
_LOOP_FIELDS = ("index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem")


class _Missing(StrictUndefined):
    """Fails when printed, but lets `{% if context %}` ask about a field that only some rows have."""

    def __bool__(self) -> bool:  # type: ignore[override]
        return False


class Sandbox(ImmutableSandboxedEnvironment):
    """Holds its budget, so it serves one template and one thread."""

    def __init__(self) -> None:
        super().__init__(undefined=_Missing, optimized=False, trim_blocks=True, lstrip_blocks=True)
        self.globals = {"range": safe_range}
        self.filters = {name: self._metered(self.filters[name], name) for name in _FILTERS} | {
            "join": self._join,
            "replace": self._replace,
            "round": lambda number, precision=0: round(float(self.read(number)), precision),
            "tojson": lambda value: self.pay(as_json(value)),
            "fromjson": lambda text: self.pay(json.loads(self.read(text))),
            # A filter that takes the context is never run while the template is compiled.
            "$pay": pass_context(lambda _, value: self.pay(value)),
            "$print": self._print,
            "$turns": pass_context(lambda _, items: self._turns(items)),
        }
        self.tests |= {  # given text, the % in Jinja's own would format it
            "divisibleby": lambda number, by: int(number) % int(by) == 0,
            "even": lambda number: int(number) % 2 == 0,
            "odd": lambda number: int(number) % 2 == 1,
        }
        self.tests = {name: self._metered(test, name) for name, test in self.tests.items()}
        self._chars_left, self._operations_left = 0, 0
        self._unclaimed_cells: Iterable[Any] | None = None

    def prepare(self, tree: nodes.Template) -> Callable[[dict[str, Any], Iterable[Any]], Any]:
        """A function of the variables, and of the cells that earn the row its budget.

        It gives the text, or what the template has assigned to `RESULT`.
        """
        template = self.from_string(_Meter().visit(tree).set_environment(self))
        # Template.render spends longer on a new context than a simple template does on its row.
        context = self._context = template.new_context({}, shared=True)
        run, assigned = template.root_render_func, context.vars

        def render(variables: dict[str, Any], cells: Iterable[Any]) -> Any:
            self._operations_left = _OPERATIONS_PER_ROW
            self._chars_left, self._unclaimed_cells = MAX_CHARS, cells
            context.parent = variables
            assigned.clear()
            text = "".join(run(context))
            return assigned.get(RESULT, text)

        return render

    def node_for(self, function: Callable[..., Any], operands: list[nodes.Expr], is_free: bool) -> nodes.Filter:
        """A call of the function. `is_free`: it makes nothing, and itself pays for what it reads."""
        name = f"{_FREE_FILTER if is_free else '$'}{len(self.filters)}"
        self.filters[name] = pass_context(lambda _, *args, **kwargs: function(*args, **kwargs))
        return nodes.Filter(operands[0], name, operands[1:], [], None, None, lineno=operands[0].lineno)

    def function_of(self, node: nodes.Filter | nodes.Test) -> Callable[..., Any]:
        call = self.call_filter if isinstance(node, nodes.Filter) else self.call_test
        functions: Mapping[str, Any] = self.filters if isinstance(node, nodes.Filter) else self.tests
        function: Callable[..., Any] = functions[node.name]
        if not hasattr(function, "jinja_pass_arg"):
            return function
        return lambda value, *args, **kwargs: call(node.name, value, args, kwargs, self._context)

    def getitem(self, obj: Any, argument: Any) -> Any:
        """A cell's fields are data alone, where Jinja would fall back on Python's attributes."""
        if isinstance(obj, LoopContext) and argument in _LOOP_FIELDS:
            return getattr(obj, argument)
        try:
            return obj[argument]
        except (TypeError, LookupError):
            if isinstance(obj, str) and isinstance(argument, str) and argument in METHODS:
                return self.undefined(f"`{argument}` is a function; put () after it to call it")
            return self.undefined(
                f"there is no field `{argument[:60]}`" if type(argument) is str else "there is no such item"
            )

    def getattr(self, obj: Any, attribute: str) -> Any:
        return self.getitem(obj, attribute)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if function is not safe_range or not all(isinstance(bound, int) for bound in args):
            raise SecurityError("range() takes whole numbers; write `| int` after a cell")
        return safe_range(*self.read(args))

    def call_method(self, owner: Any, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if isinstance(owner, str) and name == "replace":
            return self._replace(owner, *args, **kwargs)
        if isinstance(owner, str) and name == "join":
            return self._join(args[0], owner)
        if name not in METHODS or not isinstance(owner, str | Mapping | LoopContext | _Missing):
            raise TypeError(name)
        self.read((owner, *args) if isinstance(owner, str) else args)
        return getattr(owner, name)(*args, **kwargs)

    def combine(self, sign: str, left: Any, right: Any) -> Any:
        """Joins texts or lists, or repeats `left`."""
        if sign == "%":
            raise SecurityError("formatting with % is not available in templates")
        if sign == "*":
            self._charge(len(left) * max(right, 0))
        return left + right if sign == "+" else left * right

    @pass_context
    def _print(self, _: Context, value: Any) -> str:
        text = value if type(value) is str else _printed(value)
        self._chars_left -= (chars := len(text))
        self._operations_left -= 1 + chars // _CHARS_PER_OPERATION
        if self._chars_left < 0 or self._operations_left < 0:
            self._settle()
        return text

    def _join(self, items: Any, separator: Any = "") -> str:
        texts = [self.pay(_printed(item)) for item in items]
        self._charge(len(texts) * len(str(separator)))
        return str(separator).join(texts)

    def _replace(self, text: Any, old: Any, new: Any, count: int = -1) -> str:
        self._charge(str(self.read(text)).count(str(old)) * len(str(new)))
        return str(text).replace(str(old), str(new), count)

    def _metered(self, function: Any, name: str) -> Callable[..., Any]:
        """`map` and `select` call filters and tests where the meter on the syntax cannot see them."""

        @wraps(function)
        def metered(*args: Any, **kwargs: Any) -> Any:
            for argument in () if name in _QUICK_FILTERS else args:
                self.pay(None if argument is self._context else argument, is_made=False)
            result = function(*args, **kwargs)
            if type(result) in _SMALL or type(result) is str:
                return self.pay(result)
            return self.pay(list(self._turns(result)) if isinstance(result, Iterator) else result)

        return metered

    def _turns(self, items: Any) -> Iterator[Any]:
        for item in items:
            self._charge(1)
            yield item

    def read(self, value: Any) -> Any:
        """Searching or comparing a value takes time, but makes no characters."""
        if type(value) in _SMALL and self._operations_left > 0:
            self._operations_left -= 1
            return value
        if isinstance(value, _Missing):
            str(value)  # raises the error that names it
        return self.pay(value, is_made=False)

    def pay(self, value: Any, is_made: bool = True) -> Any:
        if type(value) is str:
            self._charge(len(value) * is_made, 1 + len(value) // _CHARS_PER_OPERATION)
            return value
        if type(value) in _SMALL and (type(value) is not int or value.bit_length() <= _MAX_NUMBER_BITS):
            self._charge(is_made)
            return value
        if type(value) in (list, tuple) and {*map(type, value)} <= {str}:  # as the loop below, in one go
            chars = len(value) + sum(map(len, value))
            self._charge(chars * is_made, 1 + len(value) + chars // _CHARS_PER_OPERATION)
            return value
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
        if self._chars_left < 0 or self._operations_left < 0:
            self._settle()

    def _settle(self) -> None:
        if self._chars_left < 0:
            raise SecurityError(f"it makes more than the limit of {MAX_CHARS:,} characters")
        if self._operations_left < 0 and self._unclaimed_cells is not None:  # few rows need their cells measured
            earned = _OPERATIONS_PER_CELL_CHAR * sum(len(str(cell)) for cell in self._unclaimed_cells)
            self._operations_left += min(earned, _MAX_SPARE_OPERATIONS)
            self._unclaimed_cells = None
        if self._operations_left < 0:
            raise OverLimit(f"the template is too slow; the limit is {_OPERATIONS_PER_ROW:,} operations a row")


def _printed(value: Any) -> str:
    if isinstance(value, Mapping | MappingView | list):
        return as_json(value)
    if callable(value) and not isinstance(value, _Missing):
        raise SecurityError("a function cannot be printed")
    return "" if value is None else str(value)


def as_json(value: Any) -> str:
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
        elif isinstance(node, nodes.Filter) and node.name.startswith(_FREE_FILTER):
            return node
        elif isinstance(node, nodes.Output | nodes.Concat):  # each part is paid for before they are joined
            node.nodes = [_through("$print", child) for child in node.nodes]
        return _through("$pay", node) if isinstance(node, _METERED) and not is_target else node


def _through(name: str, node: nodes.Node) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None, lineno=node.lineno)
