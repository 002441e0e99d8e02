"""The `promptmill` command. A subcommand's module is imported only when it is used."""

import importlib

import click

from promptmill.jobs.core.errors import SetupError
from promptmill.models.errors import ModelError

# Each name is a function in the given module of this package.
COMMANDS = {
    "run": "run",
    "serve": "service",
    "submit": "submit",
    "status": "remote",
    "results": "remote",
    "stream": "remote",
    "cancel": "remote",
    "retry": "remote",
    "api": "service",
    "worker": "service",
    "migrate": "service",
    "stage": "stage",
    "score": "score",
    "bench": "bench.command",
}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = getattr(importlib.import_module(f"promptmill.cli.{COMMANDS[cmd_name]}"), cmd_name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (SetupError, ModelError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="promptmill")
def main() -> None:
    """Turn a file of prompts into a dataset on CPUs, or serve a model behind a job queue."""


if __name__ == "__main__":
    main(prog_name="promptmill")
