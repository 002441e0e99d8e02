"""The `promptmill` command. A subcommand's module is imported only when it is used."""

import importlib
from collections import Counter

import click

from promptmill.cli.messages import BAD_INPUT, NO_SERVICE, note, say
from promptmill.client.errors import BadInput, NoService, PromptmillError
from promptmill.core.errors import SetupError
from promptmill.core.process.imports import without_collecting
from promptmill.models.errors import ModelError

# Each name is a function in the given module of this package.
COMMANDS = {
    "run": "commands.run",
    "compare": "commands.compare",
    "verify": "commands.verify",
    "recipe": "commands.recipe",
    **dict.fromkeys(("runs", "clean"), "commands.kept"),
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
        with without_collecting():
            command: click.Command = getattr(importlib.import_module(f"promptmill.cli.{COMMANDS[cmd_name]}"), cmd_name)
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _note_repeated_flags(command, arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except (PromptmillError, SetupError, ModelError) as error:
            # A supervisor passes its child's error on to a front end, which does the wording.
            click.echo(f"Error: {error}", err=True) if ctx.meta.get("supervised") else say(f"Error: {error}")
            ctx.exit(BAD_INPUT if isinstance(error, BadInput) else NO_SERVICE if isinstance(error, NoService) else 1)


def _note_repeated_flags(command: click.Command, arguments: list[str]) -> None:
    *_, given = command.make_parser(click.Context(command, resilient_parsing=True)).parse_args(list(arguments))
    for option, times in Counter(given).items():
        if times > 1 and isinstance(option, click.Option) and not (option.multiple or option.is_flag):
            note(f"{option.opts[-1]} is given {times} times, and only the last one counts.")


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(package_name="promptmill")
def main() -> None:
    """Turn a file of prompts into a dataset on CPUs, or serve a model behind a job queue."""


if __name__ == "__main__":
    main(prog_name="promptmill")
