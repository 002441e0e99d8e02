from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from promptmill.cli.flags.settings import ENGINE, HTTP, SERVICE, default_text
from promptmill.cli.wording import flag
from promptmill.core.settings import Settings
from scripts.doc_tables.markdown import code, table

_LIMITS = tuple(name for name in HTTP if name.startswith("max_"))
GROUPS = {
    "Engine": ENGINE,
    "Service": SERVICE,
    "Access": tuple(name for name in HTTP if name not in _LIMITS),
    "Limits": _LIMITS,
}


def blocks() -> Iterator[str]:
    yield "A flag wins over its variable. [Deployment](../deployment.md) explains how the settings go together."
    for title, names in GROUPS.items():
        yield f"## {title}"
        yield table(("Flag", "Variable", "Default", "Meaning"), map(_row, names))


def _row(name: str) -> tuple[str, ...]:
    field, default = Settings.model_fields[name], default_text(name)
    values = f" One of {code(get_args(field.annotation))}." if get_origin(field.annotation) is Literal else ""
    return f"`{flag(name)}`", f"`PROMPTMILL_{name.upper()}`", default and f"`{default}`", f"{field.description}{values}"
