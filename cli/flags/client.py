"""The flags of every command that can talk to a running service."""

import functools
from collections.abc import Callable
from contextlib import closing
from typing import Any

import click

from promptmill.cli.flags.settings import Command
from promptmill.cli.messages import INTERRUPTED, TERMINAL, say
from promptmill.client.connection import Client
from promptmill.core.settings import Settings

DEFAULT_SERVER = "http://{}:{}".format(*(Settings.model_fields[name].default for name in ("host", "port")))

api_key_option = click.option("--api-key", envvar="PROMPTMILL_API_KEY", help="The service's key, if it has one.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON on standard output.")


def server_option(**options: Any) -> Callable[[Command], Command]:
    return click.option("--server", metavar="URL", envvar="PROMPTMILL_SERVER", **options)


def connected(server: str, api_key: str | None) -> closing[Client]:
    return closing(Client(server, api_key, TERMINAL))


def with_client(command: Command) -> Command:
    """The command receives `client` and `as_json`, and returns its exit code."""

    @server_option(default=DEFAULT_SERVER, show_default=True, help="The service to talk to.")
    @api_key_option
    @json_option
    @functools.wraps(command)
    def with_connection(server: str, api_key: str | None, **options: Any) -> None:
        with connected(server, api_key) as client:
            try:
                raise SystemExit(command(client=client, **options))
            except KeyboardInterrupt:
                say("\nInterrupted. Work that was submitted goes on; `promptmill cancel` stops it.")
                raise SystemExit(INTERRUPTED) from None

    return with_connection
