"""The source files of a user's own model class, found without running any of them."""

import ast
import hashlib
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path


def hash_of_class(class_name: str) -> str:
    """Of module:Class, its module, and all that this imports from the same package or folder."""
    total, module = hashlib.sha256(class_name.encode()), class_name.partition(":")[0]
    with suppress(ImportError, ValueError, OSError):  # loading the model will report it
        for _, code in sorted(_sources(module).items()):
            total.update(hashlib.sha256(code).digest())
    return total.hexdigest()


def _sources(module: str) -> dict[str, bytes]:
    top = module.partition(".")[0]
    spec = find_spec(top) or PathFinder.find_spec(top, [str(Path.cwd())])
    if spec is None or not (place := next(iter(spec.submodule_search_locations or ()), spec.origin)):
        return {}
    root, found, waiting = Path(place).parent, dict[str, bytes](), [module]
    is_installed = root.name in ("site-packages", "dist-packages")  # its neighbours are libraries
    while waiting:
        parts = (name := waiting.pop()).split(".")
        if name in found or (is_installed and parts[0] != top):
            continue
        waiting += [".".join(parts[:-1])] if len(parts) > 1 else []
        for path in (root.joinpath(*parts, "__init__.py"), root.joinpath(*parts[:-1], f"{parts[-1]}.py")):
            if name not in found and path.is_file():
                found[name] = path.read_bytes()
                waiting += _imports(found[name], ".".join(path.relative_to(root).parts[:-1]))
    return found


def _imports(code: bytes, package: str) -> Iterator[str]:
    """With each name that a `from` takes, as that may be a module too."""
    with suppress(SyntaxError, ImportError):
        for node in ast.walk(ast.parse(code)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                base = resolve_name("." * node.level + (node.module or ""), package)
                yield from (f"{base}.{alias.name}" for alias in node.names)
