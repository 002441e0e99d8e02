"""The `promptmill` command. A subcommand's module is imported only when it is used."""

import importlib

import click

from promptmill.cli.messages import BAD_INPUT, NO_SERVICE, say
from promptmill.client.errors import BadInput, NoService, PromptmillError
from promptmill.jobs.core.errors import SetupError
from promptmill.models.errors import ModelError

# Each name is a function in the given module of this package.
COMMANDS = {
    "run": "commands.run",
    "serve": "commands.service",
    **dict.fromkeys(("submit", "status", "results", "stream", "cancel", "retry"), "commands.remote"),
    **dict.fromkeys(("api", "worker", "migrate", "stage"), "commands.service"),
    "score": "commands.score",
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
        except (PromptmillError, SetupError, ModelError) as error:
            say(f"Error: {error}")
            ctx.exit(BAD_INPUT if isinstance(error, BadInput) else NO_SERVICE if isinstance(error, NoService) else 1)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="promptmill")
def main() -> None:
    """Turn a file of prompts into a dataset on CPUs, or serve a model behind a job queue."""


if __name__ == "__main__":
    main(prog_name="promptmill")
