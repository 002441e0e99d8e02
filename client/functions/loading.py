"""Finds the functions that a recipe names. Only `run` and a mill do this, before any work."""

import hashlib
import inspect
import json
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from promptmill.client.errors import BadInput
from promptmill.core.outcomes import RequestError
from promptmill.core.validation import printable, shown, suggestion
from promptmill.pipeline.document import Document

Function = Callable[..., Any]


@dataclass
class Functions:
    by_name: dict[str, Function] = field(default_factory=dict)
    files: dict[Path, tuple[ModuleType, str]] = field(default_factory=dict)  # each with the SHA-256 of its text

    def named_in(self, recipe: Mapping[str, Any]) -> dict[str, Any]:
        """A copy, with a name in place of each callable. A pydantic class as `schema` becomes a check too."""
        steps = recipe.get("steps")
        return (
            {**recipe, "steps": list(map(self._named_step, steps))} if isinstance(steps, list | tuple) else {**recipe}
        )

    def load(self, document: Document) -> None:
        """Raises BadInput. A check with a second parameter sets its step's `check_row`."""
        for path, body, name in _mentions(document.data):
            try:
                if name not in self.by_name:
                    self.by_name[name] = self._from_file(name, document.folder)
                if _count_arguments(name, self.by_name[name], is_check=path.endswith(".check")) == 2:
                    body["check_row"] = True
            except ValueError as error:
                fault = RequestError(f"Invalid `{path}`: {error}", param=path)
                trace = f"\n{traceback_of(error.__cause__)}" if error.__cause__ else ""
                raise BadInput(document.explain(fault) + trace) from None

    @property
    def digest(self) -> str:
        """An interrupted run goes on only with the same files."""
        return hashlib.sha256(json.dumps([sha256 for _, sha256 in self.files.values()]).encode()).hexdigest()

    def _named_step(self, step: Any) -> Any:
        if not isinstance(step, Mapping):
            return step
        named = dict(step)
        for kind, body in step.items():
            if kind == "call" and isinstance(body, Mapping) and "function" in body:
                named[kind] = {**body, "function": self._name(body["function"])}
            elif kind != "set" and isinstance(body, Mapping):
                checks = [body["schema"]] if _is_pydantic(body.get("schema")) else []
                if checks := [*checks, *_listed(body.get("check"))]:
                    named[kind] = {**body, "check": list(map(self._name, checks))}
        return named

    def _name(self, function: Any) -> Any:
        if not callable(function):
            return function
        name = getattr(function, "__name__", type(function).__name__)
        while self.by_name.setdefault(name, function) is not function:
            name += "'"
        return name

    def _from_file(self, name: str, folder: Path) -> Function:
        filename, _, attribute = name.rpartition(":")
        if not (filename.lower().endswith(".py") and attribute.isidentifier()):
            raise ValueError(f"{shown(name)} must name a file and a function in it, as in checks.py:price.")
        path = (folder / Path(filename).expanduser()).resolve()
        if path not in self.files:
            self.files[path] = _imported(path)
        members = vars(self.files[path][0])
        if not callable(function := members.get(attribute)):
            known = [own for own, member in members.items() if callable(member)]
            raise ValueError(f"{filename} has no function `{attribute}`.{suggestion(attribute, known)}")
        return function  # type: ignore[no-any-return]


def adapted(function: Function, is_check: bool) -> Function:
    """It takes a call's arguments, of which the row may be meant for another of the step's checks."""
    if is_check and isinstance(function, type) and issubclass(function, BaseModel):
        return lambda value, row=None: function.model_validate_json(_as_text(value)) is not None
    count = _count_arguments("", function, is_check)
    return lambda *arguments: function(*arguments[:count])


def traceback_of(error: BaseException) -> str:
    """Without Promptmill's own frames."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
        frames = frames.tb_next
    lines = "".join(traceback.format_exception(type(error), error, frames)).splitlines()
    return "\n".join(map(printable, lines))


def _mentions(recipe: Any) -> Iterator[tuple[str, dict[str, Any], str]]:
    """Each name with its field's path and its step. Whatever has another shape is for the recipe's checks to name."""
    steps = recipe.get("steps") if isinstance(recipe, dict) else None
    for index, step in enumerate(steps if isinstance(steps, list) else ()):
        for kind, body in step.items() if isinstance(step, dict) else ():
            own_field = "function" if kind == "call" else "check"
            names = _listed(body.get(own_field)) if isinstance(body, dict) and kind != "set" else []
            yield from ((f"recipe.steps[{index}].{kind}.{own_field}", body, n) for n in names if isinstance(n, str))


def _imported(path: Path) -> tuple[ModuleType, str]:
    """From its text, since cached bytecode can miss an edit."""
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}.") from None
    module = ModuleType(f"promptmill_user_{hashlib.sha256(bytes(path)).hexdigest()[:16]}")
    module.__file__, sys.modules[module.__name__] = str(path), module  # where dataclasses and pydantic look for it
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))  # last, so that no file beside it hides a library
    try:
        with redirect_stdout(sys.stderr):
            exec(compile(source, path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise ValueError(f"{path.name} cannot be imported.") from error
    return module, hashlib.sha256(source).hexdigest()


def _count_arguments(name: str, function: Function, is_check: bool) -> int:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise ValueError(f"`{name}` is async. Give a plain function, which may call it with asyncio.run.")
    try:
        signature = None if is_check and _is_pydantic(function) else inspect.signature(function)
    except (TypeError, ValueError):  # some built-in functions have none
        signature = None
    wants_row = signature and list(signature.parameters)[1:2] == ["row"]
    for count in ((2, 1) if wants_row else (1, 2)) if is_check else (1,):
        try:
            if signature:
                signature.bind(*range(count))
        except TypeError:
            continue
        return count
    takes = "the answer, and optionally the row" if is_check else "one argument, which is the row as a dict"
    raise ValueError(f"`{name}{signature}` must take {takes}.")


def _is_pydantic(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, BaseModel)


def _listed(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def _as_text(value: Any) -> str:
    """Without a schema, an answer is the JSON's text already."""
    return value if isinstance(value, str) and value.lstrip().startswith(("{", "[")) else json.dumps(value)
