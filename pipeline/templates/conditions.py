"""What a condition adds to the rules of a template: yes and no as people type them, and missing values as in SQL."""

from collections.abc import Callable
from typing import Any

from jinja2 import Undefined, nodes

from promptmill.pipeline.templates.rules import Rules, looked_up, name_of
from promptmill.pipeline.templates.sandbox import Sandbox
from promptmill.pipeline.templates.values import Pair, as_answer, as_number, as_spelt, is_missing, truth_in

_SIZES = ("length", "count", "wordcount")
_OF_SPELLING = (*_SIZES, "first", "last", "reverse", "list", "truncate", "string", "lower", "upper", "trim")


class ConditionRules(Rules):
    def __init__(self, sandbox: Sandbox, decimal_comma: bool) -> None:
        super().__init__(sandbox, decimal_comma)
        self.bare_columns: list[str] = []

    def truth(self, node: nodes.Expr) -> nodes.Expr:
        """The node, to give True, False or None."""
        match node:
            case nodes.And() | nodes.Or():
                return self._joined(node, decisive=isinstance(node, nodes.Or))
            case nodes.Not():
                return self._free(lambda truth: None if truth is None else not truth, self.truth(node.node))
            case nodes.Compare():
                return self._comparison(node)
        if column := node.name if isinstance(node, nodes.Name) else looked_up(node):
            self.bare_columns += [] if column in self.bare_columns else [column]
        name, comma = name_of(node), self._decimal_comma
        return self._applied(lambda cell: truth_in(name, cell, decimal_comma=comma), node, is_free=True)

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        match node:
            case nodes.And() | nodes.Not():
                return self.truth(node)
            case nodes.Or():  # inside a comparison, as in (large or small) == 'yes', it chooses a value
                first = self._applied(self._unless_zero, node.left, is_free=True)
                return nodes.Or(first, self.visit(node.right), lineno=node.lineno)
            case nodes.CondExpr():
                branches = (self.visit(branch or nodes.Const(None)) for branch in (node.expr1, node.expr2))
                return nodes.CondExpr(self.truth(node.test), *branches, lineno=node.lineno)
            case nodes.Name(name=name) if name != "range":
                return self._free(_present, node)
            case nodes.Getattr() | nodes.Getitem() | nodes.Filter(name="first" | "last"):
                return self._free(_present, super().generic_visit(node))
        return super().generic_visit(node)

    def _free(self, function: Callable[[Any], Any], operand: Any) -> nodes.Filter:
        return self._sandbox.node_for(function, [operand], is_free=True)

    def _joined(self, node: nodes.BinExpr, decisive: bool) -> nodes.Expr:
        """The right side is not looked at once the left has decided, so the left can guard it."""
        left: bool | None = None

        def decides(truth: bool | None) -> bool:
            nonlocal left
            left = truth
            return truth is decisive

        def with_left(right: bool | None) -> bool | None:
            return None if left is None and right is not decisive else right

        test, rest = self._free(decides, self.truth(node.left)), self._free(with_left, self.truth(node.right))
        return nodes.CondExpr(test, nodes.Const(decisive), rest, lineno=node.lineno)

    def _unless_zero(self, cell: Any) -> Any:
        return None if as_number(cell, self._decimal_comma) == 0 else cell

    def _equality(self, pair: Pair, right: nodes.Expr) -> Callable[[Any, Any], bool | None]:
        is_quoted = isinstance(right, nodes.Const)
        if _is_nothing(right):
            return lambda cell, _: is_missing(cell)
        return lambda one, other: None if one is None or other is None else pair.are_equal(one, other, is_quoted)

    def _membership(self, pair: Pair, left: nodes.Expr, right: nodes.Expr) -> Callable[[Any, Any], bool | None]:
        is_in = super()._membership(pair, left, right)
        lists_nothing = isinstance(right, nodes.List | nodes.Tuple) and any(map(_is_nothing, right.items))
        return lambda item, items: (lists_nothing or None) if item is None or items is None else is_in(item, items)

    def _filter(self, node: nodes.Filter | nodes.Test, name: str) -> Callable[..., Any]:
        if isinstance(node, nodes.Test) and (test := self._kind_test(node.name)):
            return test
        if node.name in ("default", "d"):
            return lambda cell, default_value="", boolean=False: (
                default_value if cell is None or (boolean and not self._unless_zero(cell)) else cell
            )
        own, takes_text = super()._filter(node, name), node.name in _OF_SPELLING
        has_default = node.name in ("int", "float") and bool(node.args or node.kwargs)
        if_missing = 0 if node.name in _SIZES else None

        def applied(cell: Any, *args: Any, **kwargs: Any) -> Any:
            if cell is None and not has_default:
                return if_missing
            return own(as_spelt(cell) if takes_text else cell, *args, **kwargs)

        return applied

    def _kind_test(self, name: str) -> Callable[[Any], bool] | None:
        def is_number(cell: Any) -> bool:
            return as_answer(cell) is None and as_number(cell, self._decimal_comma) is not None

        def is_whole(cell: Any) -> bool:
            return is_number(cell) and not (as_number(cell, self._decimal_comma) or 0) % 1

        tests: dict[str, Callable[[Any], bool]] = {
            "none": is_missing,
            "undefined": is_missing,
            "defined": lambda cell: not is_missing(cell),
            "number": is_number,
            "integer": is_whole,
            "float": lambda cell: is_number(cell) and not is_whole(cell),
            "string": lambda cell: isinstance(cell, str) and as_number(cell, self._decimal_comma) is None,
            "boolean": lambda cell: as_answer(cell) is not None,
            "true": lambda cell: as_answer(cell) is True,
            "false": lambda cell: as_answer(cell) is False,
        }
        return tests.get(name)

    def _method(self, name: str) -> Callable[..., Any]:
        call = super()._method(name)
        return lambda owner, *args, **kwargs: None if owner is None else call(as_spelt(owner), *args, **kwargs)

    def _slice(self, items: Any, *bounds: Any) -> Any:
        return None if items is None else super()._slice(as_spelt(items), *bounds)


def _present(cell: Any) -> Any:
    return None if is_missing(cell) or isinstance(cell, Undefined) else cell


def _is_nothing(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and node.value in (None, "")
