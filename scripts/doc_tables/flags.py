"""A section for each command. The flags that several share are explained once, in groups."""

from collections.abc import Iterable, Iterator

import click

from promptmill.cli.flags.dataset import spec_options
from promptmill.cli.flags.output import output_options, report_options
from promptmill.cli.flags.settings import settings_options
from promptmill.cli.main import COMMANDS, main
from promptmill.core.requests import Sampling
from promptmill.pipeline.dataset import InputSpec
from promptmill.pipeline.labels.spec import LabelSpec
from scripts.doc_tables import settings
from scripts.doc_tables.markdown import anchor, code, table

Options = list[click.Option]


def blocks() -> Iterator[str]:
    context = click.Context(main, info_name="promptmill")
    commands = {name: command for name in COMMANDS if (command := main.get_command(context, name))}
    groups = _groups()
    shared = {f"[{title.lower()}](#{anchor(title)})": options for title, options in groups.items()}
    for title, names in settings.GROUPS.items():
        link = f"[{title.lower().removesuffix('s')} settings](settings.md#{anchor(title)})"
        shared[link] = _options(click.command()(settings_options(*names)(lambda: None)))

    yield "[The command line](../cli.md) explains runs, resuming and exit codes."
    summaries = ((f"[`{name}`](#{name})", command.get_short_help_str(200)) for name, command in commands.items())
    yield table(("Command", "Does"), summaries)
    for name, command in commands.items():
        yield f"## {name}"
        yield f"    promptmill {name} {' '.join(command.collect_usage_pieces(context))}"
        yield from (" ".join(paragraph.split()) for paragraph in (command.help or "").split("\n\n"))
        yield from _flags_of(command, shared)
    for title, options in groups.items():
        yield f"## {title}"
        yield _table(options)


def _groups() -> dict[str, Options]:
    of_dataset = _options(click.command()(spec_options(lambda: None)))
    fields = {
        "Input flags": {*InputSpec.model_fields},
        "Sampling flags": {*Sampling.model_fields, "schema"},
        "Labelling flags": {*LabelSpec.model_fields},
    }
    return {
        "Dataset flags": [option for option in of_dataset if not any(option.name in own for own in fields.values())],
        **{title: [option for option in of_dataset if option.name in own] for title, own in fields.items()},
        "Output flags": _options(click.command()(output_options(report_options(lambda: None)))),
    }


def _flags_of(command: click.Command, shared: dict[str, Options]) -> Iterator[str]:
    own = {(*option.opts, option.help): option for option in _options(command)}
    references = []
    for link, options in shared.items():
        taken = [option for option in options if own.pop((*option.opts, option.help), None)]
        others = [option for option in options if option not in taken]
        if not others:
            references.append(f"- The {link}")
        elif len(taken) > len(others):
            references.append(f"- The {link}, except {code(option.opts[-1] for option in others)}")
        elif taken:
            references.append(f"- Of the {link}, {code(option.opts[-1] for option in taken)}")
    yield _table(own.values())
    if references:
        yield "It also takes:" if own else "It takes:"
        yield "\n".join(references)


def _options(command: click.Command) -> Options:
    return [option for option in command.params if isinstance(option, click.Option) and not option.hidden]


def _table(options: Iterable[click.Option]) -> str:
    context = click.Context(main, show_default=False)
    records = filter(None, (option.get_help_record(context) for option in options))
    return table(("Flag", "Meaning"), ((f"`{usage}`", " ".join(meaning.split())) for usage, meaning in records))
