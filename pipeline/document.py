"""A recipe as a YAML file. Only the syntax is YAML's: values are typed as in JSON, and nothing is ever constructed."""

import io
import re
from dataclasses import dataclass, field
from importlib.resources import files
from itertools import count
from pathlib import Path
from typing import Any

import yaml
from typing_extensions import TypedDict

from promptmill.core.outcomes import RequestError
from promptmill.core.validation import printable
from promptmill.files.records import InputError, Reading
from promptmill.files.text import text_lines

MAX_RECIPE_BYTES = 2**20
MAX_VALUES = 100_000  # with every alias written out
MAX_DEPTH = 50

_WORDS = {"true": True, "false": False, "null": None, "~": None, "": None}
_INTEGER = re.compile(r"-?(0|[1-9][0-9]{0,18})")
_FRACTION = re.compile(r"-?((0|[1-9][0-9]*)?\.[0-9]+([eE][-+]?[0-9]{1,2})?|[0-9][eE][-+]?[0-9]{1,2})")
_STEP = r"recipe\.steps\[\d+\]\."
_ALWAYS_TEXT = re.compile(
    rf"(recipe\.defaults|{_STEP}\w+)\.(labels|choices|stop|must_match|must_not_match|regex|when)(\[\d+\])?"
    rf"|{_STEP}(keep|set\..*)|recipe\.input\.sheet|recipe\.output\.columns(\[\d+\])?"
)
_SAMPLED_VALUE = re.compile(rf"{_STEP}sample\.columns\..*(?<!\.weights)\[\d+\]")
_QUOTE = "a value that begins with a brace, or holds a colon and a space, goes in quotes"


@dataclass
class Document:
    name: str | None  # None if it did not come from a file
    data: Any = None
    lines: dict[str, int] = field(default_factory=dict)  # by the `param` of an error

    def override(self, path: list[str], value: Any) -> None:
        """Where the file has no mapping to put it in, that fault is left for the checks to name."""
        owner = self.data
        for name in path[:-1]:
            if isinstance(owner, dict):
                owner[name] = owner.get(name) or {}
                owner = owner[name]
        if isinstance(owner, dict):
            owner[path[-1]] = value
            self.lines[".".join(["recipe", *path])] = 0

    def explain(self, error: RequestError) -> str:
        """The message with its place in the file."""
        if self.name is None:
            return error.message
        path = param = error.param or "recipe"
        while path not in self.lines and (shorter := re.sub(r"(\.[^.]*|\[\d+\])$", "", path)) != path:
            path = shorter
        place = f"{self.name}, line {line}" if (line := self.lines.get(path, 1)) else f"{self.name}, as overridden"
        inside = param.removeprefix("recipe").removeprefix(".") or "recipe"
        if step := re.match(r"steps\[(\d+)\](?:\.(\w+))?\.?(.*)", inside):
            place += f", step {int(step[1]) + 1}" + (
                f" ({step[2]})" if (step[2] and error.code != "unknown_parameter") or step[3] else ""
            )
            inside = step[3] or step[2] or "step"
        return printable(f"{place}: {error.message.replace(f'`{param}`', f'`{inside}`')}")


class ReadyRecipe(TypedDict):
    name: str
    description: str
    text: str


def ready_recipes() -> list[ReadyRecipe]:
    paths = (files(__package__) / "ready").iterdir()
    texts = sorted((path.name.removesuffix(".yaml"), path.read_text("utf-8")) for path in paths)
    return [
        {"name": name, "description": text.splitlines()[0].removeprefix("# "), "text": text} for name, text in texts
    ]


def read_recipe(path: Path) -> Document:
    """Raises InputError, with the place. A step's `schema` may name a file, relative to this one."""
    return _with_schemas(_read(path), path.parent)


def recipe_from_text(text: str, name: str) -> Document:
    """Like `read_recipe`, for a stranger's text, which can name no file."""
    return _with_schemas(_parse(text, name), None)


def recipe_text(recipe: dict[str, Any]) -> str:
    """Reading it gives the same recipe."""
    return yaml.dump(recipe, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=120)


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = "|" if "\n" in data else None if _plain(data, "") == data else "'"
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=style)

    def represent_float(self, data: float) -> yaml.ScalarNode:
        """YAML 1.1 would write 1e-07 as 1.0e-07, which among sampled values is text."""
        return super().represent_float(data) if "." in repr(data) else super().represent_str(repr(data))


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(float, _Dumper.represent_float)


def _with_schemas(document: Document, folder: Path | None) -> Document:
    steps = document.data.get("steps") if isinstance(document.data, dict) else None
    for index, step in enumerate(steps if isinstance(steps, list) else ()):
        body = step.get("generate") if isinstance(step, dict) else None
        if isinstance(body, dict) and isinstance(name := body.get("schema"), str):
            try:
                if "{" in name:
                    body["schema"] = _parse(name, "schema").data
                elif folder is None:
                    raise InputError("write the schema here, since a service reads no file of yours.")
                else:
                    body["schema"] = _read(folder / name).data
            except InputError as error:
                fault = RequestError(str(error), param=f"recipe.steps[{index}].generate.schema")
                raise InputError(document.explain(fault)) from None
    return document


def _read(path: Path) -> Document:
    try:
        with path.open("rb") as stream:
            content = stream.read(MAX_RECIPE_BYTES + 1)
        if len(content) > MAX_RECIPE_BYTES:
            raise InputError(f"it is larger than the limit of {MAX_RECIPE_BYTES >> 20} MiB")
        text = "".join(text_lines(io.BytesIO(content), Reading()))
    except (OSError, ValueError, InputError) as error:
        raise InputError(printable(f"Cannot read {path}: {getattr(error, 'strerror', error)}.")) from None
    return _parse(text, str(path))


def _parse(text: str, name: str) -> Document:
    document = Document(name)
    if text.lstrip().startswith("{"):  # JSON, which may be indented with tabs where YAML may not
        text = re.sub(r"(?m)^\t+", " ", text)
    try:
        root = yaml.compose(text, _Composer)
        document.data = {} if root is None else _Converter(document.lines).value(root, "recipe", 0)
    except yaml.MarkedYAMLError as error:
        mark = error.context_mark if "quoted" in (error.context or "") else error.problem_mark
        cause = ", ".join(filter(None, (error.context, error.problem)))
        hint = f"; {_QUOTE}" if re.search("mapping values|expected <block end>|flow mapping", cause) else ""
        hint = "; indent with spaces" if "'\\t'" in cause else hint
        hint = "; a pattern with backslashes goes in single quotes" if "unknown escape" in cause else hint
        raise InputError(printable(f"{name}, line {mark.line + 1 if mark else 1}: {cause}{hint}.")) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise InputError(printable(f"{name}, line {line}: YAML does not allow U+{error.character:04X}.")) from None
    return document


def _refusal(mark: Any, cause: str) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=cause, problem_mark=mark)


class _Composer(yaml.BaseLoader):
    """Refuses deep nesting while it scans, which would otherwise take quadratic time."""

    def fetch_more_tokens(self) -> None:
        if self.flow_level + len(self.indents) > MAX_DEPTH:
            raise _refusal(self.get_mark(), f"it is nested more than {MAX_DEPTH} levels deep")
        super().fetch_more_tokens()


class _Converter:
    def __init__(self, lines: dict[str, int]) -> None:
        self._lines = lines
        self._values, self._chars = count(1), 0

    def value(self, node: yaml.Node, path: str, depth: int) -> Any:
        self._lines.setdefault(path, node.start_mark.line + 1)
        self._chars += len(path) + (len(node.value) if isinstance(node, yaml.ScalarNode) else 0)
        if next(self._values) > MAX_VALUES or self._chars > 16 * MAX_RECIPE_BYTES or depth > MAX_DEPTH:
            limits = f"{MAX_VALUES:,} values, {16 * MAX_RECIPE_BYTES >> 20} MiB or {MAX_DEPTH} levels"
            raise _refusal(node.start_mark, f"with its aliases written out, it has more than {limits}")
        if node.tag.rpartition(":")[2] not in ("str", "seq", "map"):
            raise _refusal(node.start_mark, f"tags such as {node.tag} are not allowed; text with a ! goes in quotes")
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, f"{path}[{index}]", depth + 1) for index, item in enumerate(node.value)]
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, path, depth + 1)
        assert isinstance(node, yaml.ScalarNode)
        return node.value if node.style else _plain(node.value, path)

    def _mapping(self, node: yaml.MappingNode, path: str, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _refusal(key.start_mark, 'a template that begins with {{ goes in quotes, as in "{{ text }}"')
            if key.value == "<<" and not key.style:
                for other in item.value if isinstance(item, yaml.SequenceNode) else [item]:
                    if not isinstance(other, yaml.MappingNode):
                        raise _refusal(key.start_mark, "<< takes a mapping")
                    merged = self.value(other, path, depth) | merged
            elif key.value in own:
                raise _refusal(key.start_mark, f"`{key.value}` is given twice")
            else:
                self._lines[f"{path}.{key.value}"] = key.start_mark.line + 1
                own[key.value] = self.value(item, f"{path}.{key.value}", depth)
        return merged | own


def _plain(text: str, path: str) -> Any:
    """To YAML 1.1, `no` is false and `007` is 7."""
    if text and _ALWAYS_TEXT.fullmatch(path) and (text != "null" or path.endswith("]")):
        return text
    value = int(text) if _INTEGER.fullmatch(text) else float(text) if _FRACTION.fullmatch(text) else text
    if _SAMPLED_VALUE.fullmatch(path) and text not in _WORDS:
        return value if str(value) == text else text  # version 3.10 is not 3.1
    return _WORDS.get(text.lower(), value)
