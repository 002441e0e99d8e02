"""Flags made from the fields of `Settings`, so that a flag, its variable and its default are defined once."""

import functools
from collections.abc import Callable
from typing import Any, Literal, get_args, get_origin

import click
from pydantic import ByteSize, ValidationError

from promptmill.cli.wording import flag
from promptmill.core.engine_settings import EngineSettings
from promptmill.core.errors import SetupError
from promptmill.core.settings import Settings

ENGINE = tuple(EngineSettings.model_fields)
STORAGE = ("data_dir", "database_url")
HOSTED = ("provider", "max_hosted_requests", "hosted_timeout_s")
SERVICE = ("workers", "stages", *STORAGE, "redis_url", "stall_timeout_s", *HOSTED, "log_level")
HTTP = tuple(name for name in Settings.model_fields if name not in (*ENGINE, *SERVICE, "cell_database"))

_METAVARS = {"int": "N", "float": "NUMBER", "ByteSize": "SIZE", "Path": "PATH"}

Command = Callable[..., Any]


def settings_options(*names: str, refusal: type[Exception] = SetupError) -> Callable[[Command], Command]:
    """Give a command these settings as flags. It receives them, over the variables and defaults, as `settings`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def with_settings(*arguments: Any, **options: Any) -> Any:
            given = {name: value for name in names if (value := options.pop(name)) not in (None, ())}
            return command(*arguments, settings=_load(given, refusal), **options)

        decorated: Command = with_settings
        for name in reversed(names):
            decorated = _option(name)(decorated)
        return decorated

    return decorate


def default_text(name: str) -> str:
    default = Settings.model_fields[name].default
    if isinstance(default, ByteSize):
        return default.human_readable().replace(".0", "")
    return "" if default is None or default is False else str(default)


def _option(name: str) -> Callable[[Command], Command]:
    field = Settings.model_fields[name]
    kind: Any = field.annotation
    if kind is bool:
        return click.option(flag(name), name, is_flag=True, default=None, help=field.description)
    if name == "provider":
        return click.option(flag(name), name, metavar="NAME=URL", multiple=True, help=field.description)
    if get_origin(kind) is Literal:
        metavar = f"[{'|'.join(get_args(kind))}]"
    else:
        metavar = _METAVARS.get((get_args(kind) or (kind,))[0].__name__, "TEXT")
    default = f"  [default: {default_text(name)}]" if default_text(name) else ""
    return click.option(flag(name), name, metavar=metavar, help=f"{field.description}{default}")


def _load(given: dict[str, Any], refusal: type[Exception]) -> Settings:
    try:
        return Settings(**given)
    except ValidationError as error:
        fault = error.errors()[0]
        name = str(fault["loc"][0])
        source = flag(name) if name in given else f"PROMPTMILL_{name.upper()}"
        raise refusal(f"{source}: {fault['msg']}.") from None
