"""Makes a template's operators and filters follow the rules for values, in place of Python's.

Each such node becomes a filter of its own, which knows the names of its operands and so can name a cell at fault.
"""

import operator
from collections.abc import Callable, Mapping
from typing import Any

from jinja2 import TemplateError, nodes
from jinja2.visitor import NodeTransformer

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import shown
from promptmill.pipeline.templates.sandbox import Sandbox
from promptmill.pipeline.templates.values import ORDERS, Number, Pair, as_number, bad_cell, is_missing, number_in

WHOLE_ROW = "row"  # as in row["Price (USD)"], for names that are no identifiers

_ARITHMETIC: dict[str, Callable[[Any, Any], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": operator.mod,
}
_OF_NUMBERS: dict[str, Callable[..., Any]] = {
    "int": int,
    "float": float,
    "abs": abs,
    "round": lambda number, precision=0: round(float(number), precision),
    "even": lambda number: number % 2 == 0,
    "odd": lambda number: number % 2 == 1,
    "divisibleby": lambda number, num: number % float(num) == 0 if isinstance(num, str) else number % num == 0,
}
_COMPARING_TESTS = {
    **{"eq": "eq", "equalto": "eq", "ne": "ne", "in": "in", "lt": "lt", "lessthan": "lt", "le": "lteq"},
    **{"gt": "gt", "greaterthan": "gt", "ge": "gteq"},
}
_NO_DEFAULT: Any = object()


class Rules(NodeTransformer):
    def __init__(self, sandbox: Sandbox, decimal_comma: bool) -> None:
        self._sandbox, self._decimal_comma = sandbox, decimal_comma

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node:
            case nodes.Test(name=name, args=[other]) if name in _COMPARING_TESTS:
                node = nodes.Compare(node.node, [nodes.Operand(_COMPARING_TESTS[name], other)], lineno=node.lineno)
        match node:
            case nodes.Compare():
                return self._comparison(node)
            case nodes.BinExpr(operator=sign) if sign in _ARITHMETIC:
                return self._applied(self._arithmetic(node), node.left, node.right)
            case nodes.Neg() | nodes.Pos() if not isinstance(node.node, nodes.Const):
                sign_of = operator.neg if isinstance(node, nodes.Neg) else operator.pos
                return self._applied(self._of_number(sign_of, name_of(node.node)), node.node)
            case nodes.Filter(node=nodes.Expr() as value) | nodes.Test(node=value):
                return self._called(self._filter(node, name_of(value)), node.name, value, node)
            case nodes.Call(node=nodes.Getattr(node=owner, attr=name)):
                return self._called(self._method(name), f"{name}()", owner, node)
            case nodes.Getitem(node=owner, arg=nodes.Slice(start=start, stop=stop, step=step)):
                cut = _explained(self._slice, "[:]", name_of(owner))
                return self._applied(cut, owner, *(part or nodes.Const(None) for part in (start, stop, step)))
        return super().generic_visit(node)

    def _applied(self, function: Callable[..., Any], *operands: nodes.Expr, is_free: bool = False) -> nodes.Filter:
        return self._sandbox.node_for(function, [self.visit(operand) for operand in operands], is_free)

    def _called(
        self, function: Callable[..., Any], name: str, value: nodes.Expr, call: nodes.Filter | nodes.Test | nodes.Call
    ) -> nodes.Filter:
        applied = self._applied(_explained(function, name, name_of(value)), value, *call.args)
        applied.kwargs = [self.visit(keyword) for keyword in call.kwargs]
        applied.dyn_args, applied.dyn_kwargs = (rest and self.visit(rest) for rest in (call.dyn_args, call.dyn_kwargs))
        return applied

    def _comparison(self, node: nodes.Compare) -> nodes.Filter:
        sides = [node.expr, *(operand.expr for operand in node.ops)]
        links = [self._link(operand.op, *sides[at : at + 2]) for at, operand in enumerate(node.ops)]

        def chain(*values: Any) -> bool | None:
            results = [link(*values[at : at + 2]) for at, link in enumerate(links)]
            return False if False in results else None if None in results else True

        return self._applied(chain if links[1:] else links[0], *sides, is_free=True)

    def _link(self, sign: str, left: nodes.Expr, right: nodes.Expr) -> Callable[[Any, Any], bool | None]:
        if sign in ("eq", "ne") and isinstance(left, nodes.Const) and not isinstance(right, nodes.Const):
            swapped = self._link(sign, right, left)
            return lambda first, second: swapped(second, first)
        pair, read = Pair(name_of(left), name_of(right), self._decimal_comma), self._sandbox.read
        if order := ORDERS.get(sign):
            comma = self._decimal_comma

            def ordered(first: Any, second: Any) -> bool | None:
                if (one := as_number(read(first), comma)) is None and is_missing(first):
                    return None
                if (other := as_number(read(second), comma)) is None and is_missing(second):
                    return None
                return order(*pair.in_order(first, second)) if one is None or other is None else order(one, other)

            return ordered
        holds = self._equality(pair, right) if sign in ("eq", "ne") else self._membership(pair, left, right)
        is_denied = sign in ("ne", "notin")
        return lambda first, second: None if (found := holds(read(first), read(second))) is None else found != is_denied

    def _equality(self, pair: Pair, right: nodes.Expr) -> Callable[[Any, Any], bool | None]:
        is_quoted = isinstance(right, nodes.Const)
        return lambda first, second: (
            first == second if is_missing(first) or is_missing(second) else pair.are_equal(first, second, is_quoted)
        )

    def _membership(self, pair: Pair, left: nodes.Expr, right: nodes.Expr) -> Callable[[Any, Any], bool | None]:
        are_quoted = isinstance(right, nodes.List | nodes.Tuple) and all(type(i) is nodes.Const for i in right.items)
        is_quoted, name = isinstance(left, nodes.Const), name_of(right)

        def is_in(item: Any, items: Any) -> bool | None:
            if items is None or (item is None and isinstance(items, str)):
                return False
            if isinstance(items, str | Number):
                return str(item) in str(items)
            if isinstance(items, Mapping) and isinstance(item, list | dict):
                raise bad_cell(name, items, "cannot have a list or an object as a key")
            if (is_there := item in items) or isinstance(items, Mapping) or is_missing(item):
                return is_there
            if is_quoted:
                return any(pair.are_equal(other, item, True) for other in items)
            return any(pair.are_equal(item, other, are_quoted) for other in items)

        return is_in

    def _arithmetic(self, node: nodes.BinExpr) -> Callable[[Any, Any], Any]:
        sign, comma, calculate = node.operator, self._decimal_comma, _ARITHMETIC[node.operator]
        left, right, read = name_of(node.left), name_of(node.right), self._sandbox.read
        is_of_text = sign in "+*%" and (_is_text(node.left) or _is_text(node.right))

        def result(first: Any, second: Any) -> Any:
            if first is None or second is None:
                return None
            one, other = as_number(read(first), comma), as_number(read(second), comma)
            if is_of_text or one is None or other is None:
                is_join = sign == "+" and (is_of_text or one is other)
                if sign == "*" and (is_of_text or list in (type(first), type(second))):
                    is_first_repeated = _is_text(node.left) or type(first) is list
                    return self._sandbox.combine(sign, *((first, other) if is_first_repeated else (second, one)))
                if is_join or is_of_text:
                    return self._sandbox.combine(sign, first, second)
                number_in(left, first, decimal_comma=comma)
                number_in(right, second, decimal_comma=comma)
                return None  # as neither raised, one is missing
            if other == 0 and sign in ("/", "//", "%"):
                raise bad_cell(right, second, "nothing can be divided by")
            return calculate(one, other)

        return _explained(result, sign, left)

    def _of_number(self, function: Callable[..., Any], name: str) -> Callable[..., Any]:
        def result(cell: Any, *args: Any, **kwargs: Any) -> Any:
            number = number_in(name, self._sandbox.read(cell), decimal_comma=self._decimal_comma)
            return None if number is None else function(number, *args, **kwargs)

        return result

    def _filter(self, node: nodes.Filter | nodes.Test, name: str) -> Callable[..., Any]:
        own = self._sandbox.function_of(node)
        if node.name in ("max", "min", "sort") and not (node.args or any(k.key != "reverse" for k in node.kwargs)):
            return self._ranking(own, name, keeps_cells=node.name == "sort")
        if node.name not in _OF_NUMBERS or (node.name == "float" and isinstance(node, nodes.Test)):
            return own
        strict = self._of_number(_OF_NUMBERS[node.name], name)
        if node.name not in ("int", "float"):
            return strict

        def converted(cell: Any, default: Any = _NO_DEFAULT, base: int = 10) -> Any:
            if base != 10:
                return own(cell, None if default is _NO_DEFAULT else default, base)
            if (
                default is not _NO_DEFAULT
                and as_number(self._sandbox.pay(cell, is_made=False), self._decimal_comma) is None
            ):
                return default
            return strict(cell)

        return converted

    def _ranking(self, own: Callable[..., Any], name: str, keeps_cells: bool) -> Callable[..., Any]:
        comma = self._decimal_comma

        def ranked(items: Any, **kwargs: Any) -> Any:
            if not isinstance(items, list | tuple):
                return own(items, **kwargs)
            numbers = [as_number(item, comma) for item in self._sandbox.read(items)]
            if keeps_cells and None not in numbers:
                return [items[at] for at in sorted(range(len(items)), key=lambda at: numbers[at] or 0, **kwargs)]
            if keeps_cells:
                return own(items, **kwargs)
            present = [item for item in items if not is_missing(item)]
            if any(number is not None for number in numbers):
                present = [number_in(name, item, decimal_comma=comma) for item in present]
            return own(present, **kwargs) if present else None

        return ranked

    def _method(self, name: str) -> Callable[..., Any]:
        return lambda owner, *args, **kwargs: self._sandbox.call_method(owner, name, args, kwargs)

    def _slice(self, items: Any, *bounds: Any) -> Any:
        return items[slice(*bounds)]


def looked_up(node: nodes.Node | None) -> str | None:
    """The column, if the node is `row.name` or `row["name"]`."""
    match node:
        case nodes.Getitem(node=nodes.Name(name=owner), arg=nodes.Const(value=str(name))) if owner == WHOLE_ROW:
            return name
        case nodes.Getattr(node=nodes.Name(name=owner), attr=name) if owner == WHOLE_ROW and name not in vars(dict):
            return name
    return None


def name_of(node: nodes.Node) -> str:
    """An expression as an error names it."""
    if column := looked_up(node):
        return column
    match node:
        case nodes.Name(name=name):
            return name
        case nodes.Const(value=value):
            return shown(value)
        case nodes.Getattr(node=owner, attr=key) | nodes.Getitem(node=owner, arg=nodes.Const(value=key)):
            return f"{name_of(owner)}.{key}"
        case nodes.Filter(node=nodes.Expr() as value):
            return f"{name_of(value)} | {node.name}"
        case nodes.Call(node=function):
            return f"{name_of(function)}()"
        case nodes.BinExpr():
            return f"{name_of(node.left)} {node.operator} {name_of(node.right)}"
    return ", ".join(dict.fromkeys(name.name for name in node.find_all(nodes.Name))) or "the value"


def _is_text(node: nodes.Node) -> bool:
    """Whether the template itself says so, as with quotes."""
    match node:
        case nodes.Const(value=str()) | nodes.Concat() | nodes.Filter(name="string"):
            return True
        case nodes.Add():
            return _is_text(node.left) or _is_text(node.right)
    return False


def _explained(function: Callable[..., Any], action: str, name: str) -> Callable[..., Any]:
    def explained(value: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return function(value, *args, **kwargs)
        except (TemplateError, RequestError):
            raise
        except Exception:  # a cell can make any filter or operator fail in any way
            given = f" with {', '.join(map(shown, [*args, *kwargs.values()]))}" if args or kwargs else ""
            raise bad_cell(name, value, f"`{action}` cannot take{given}") from None

    return explained
