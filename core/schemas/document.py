"""A schema as its user wrote it: its parts, their places, and the references between them."""

from collections.abc import Iterator
from typing import Any, NamedTuple
from urllib.parse import unquote, urldefrag, urljoin

MAX_SCHEMA_DEPTH = 128
_MAX_STEPS = 100_000
_NAMED_PARTS = ("properties", "patternProperties", "$defs", "definitions", "dependencies", "dependentSchemas")
_DATA = ("enum", "const", "default", "examples", "example")
_BASE = "https://schema.invalid/"  # only for joining relative names

Keywords = dict[str, Any]


class SchemaError(ValueError):
    """No grammar can be made. The message gives the place, as a JSON pointer, and a way round."""

    def __init__(self, path: str, cause: str) -> None:
        super().__init__(f"the JSON schema is not supported at #{path[:200]}: {cause}")


class Impossible(SchemaError):
    """Nothing fits this part. That is no error in a part that an answer can leave out."""


class Part(NamedTuple):
    path: str  # also identifies the part
    keywords: Keywords
    is_derived: bool = False  # worked out from the user's parts

    def child(self, *steps: str | int) -> "Part":
        value: Any = self.keywords
        for step in steps:
            value = value[step]
        path = self.path + "".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in steps)
        return Part(path, value if isinstance(value, dict) else {} if value else {"enum": []}, self.is_derived)

    def children(self, keyword: str) -> list["Part"]:
        return [self.child(keyword, index) for index in range(len(self.keywords.get(keyword, ())))]

    def derive(self, name: str, keywords: Keywords) -> "Part":
        return Part(f"{self.path}/({name})", keywords, True)


def having(parts: list[Part], keyword: str) -> list[Part]:
    return [part for part in parts if keyword in part.keywords]


def values_of(parts: list[Part], keyword: str) -> list[Any]:
    return [part.keywords[keyword] for part in having(parts, keyword)]


def walk(part: Part) -> Iterator[Part]:
    """The part, and then everything inside it that may be a schema. The caller may change a part that it is given."""
    yield part
    for keyword, value in list(part.keywords.items()):
        if isinstance(value, dict) and keyword not in (*_NAMED_PARTS, *_DATA):
            yield from walk(part.child(keyword))
        elif isinstance(value, dict | list) and keyword not in _DATA:
            for step, item in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(item, dict):
                    yield from walk(part.child(keyword, step))


class Document:
    def __init__(self, schema: Keywords) -> None:
        self.root = Part("", schema)
        self._steps = 0
        self._named = {_BASE: self.root}
        self._bases = {"": _BASE}
        for part in walk(self.root):
            name = part.keywords.get("$id", part.keywords.get("id"))
            if isinstance(name, str):
                address = urljoin(self._base_of(part), name)
                self._named.setdefault(address, part)
                self._bases[part.path] = urldefrag(address).url
                self._named.setdefault(self._bases[part.path], part)
            for anchor in ("$anchor", "$dynamicAnchor"):
                if anchor in part.keywords:
                    self._named.setdefault(f"{self._base_of(part)}#{part.keywords[anchor]}", part)

    def target(self, part: Part, keyword: str = "$ref") -> Part:
        reference, base = part.keywords[keyword], self._base_of(part)
        address, fragment = urldefrag(reference)
        address = urljoin(base, address) if address else base
        try:
            if fragment and not fragment.startswith("/"):
                return self._named[f"{address}#{fragment}"]
            return _pointed_at(self._named[address], fragment)
        except (LookupError, TypeError, ValueError):
            cause = f"it refers to {reference[:100]}, which is not in this schema; copy that part into `$defs`"
            raise SchemaError(part.path, cause) from None

    def spend(self, part: Part, depth: int) -> None:
        """References and alternatives multiply, so a short schema can stand for a vast one."""
        self._steps += 1
        if depth > MAX_SCHEMA_DEPTH:
            raise SchemaError(part.path, f"references go round in a circle, or over {MAX_SCHEMA_DEPTH} deep; cut one")
        if self._steps > _MAX_STEPS:
            raise SchemaError(part.path, f"it expands to over {_MAX_STEPS:,} parts; use fewer alternatives")

    def _base_of(self, part: Part) -> str:
        path = part.path
        while path not in self._bases:
            path = path.rpartition("/")[0]
        return self._bases[path]


def _pointed_at(part: Part, pointer: str) -> Part:
    steps: list[str | int] = []
    value: Any = part.keywords
    for written in pointer.split("/")[1:]:
        name = unquote(written).replace("~1", "/").replace("~0", "~")
        steps.append(int(name) if isinstance(value, list) else name)
        value = value[steps[-1]]
    return part.child(*steps)
