"""`promptmill verify`: makes a dataset's rows again, and names those that differ."""

from dataclasses import asdict
from pathlib import Path

import click
from click.core import ParameterSource

from promptmill.cli.flags.client import json_option
from promptmill.cli.flags.settings import HOSTED, settings_options
from promptmill.cli.messages import INCOMPLETE, TERMINAL, note, print_json, say, visible
from promptmill.cli.running import interruptible
from promptmill.cli.wording import worded
from promptmill.client.errors import BadInput
from promptmill.client.paths import user_path
from promptmill.client.reporting import counted
from promptmill.client.verifying import checking
from promptmill.client.verifying.findings import Findings
from promptmill.client.verifying.inputs import Given
from promptmill.core.settings import Settings
from promptmill.core.validation import printable

# Only a flag sets these. A variable was meant for the user's own work, and not for whatever a manifest names.
_BY_FLAG = ("model", "adapter", "tokenizer", "model_class", "trust_remote_code", "provider")
_OF_THE_MACHINE = ("kernel", "threads", "workers", "stages", "max_batch", "kv_memory", "cache_dir")
_MOST_ROWS = 100_000


@click.command()
@click.argument("dataset", metavar="OUT")
@click.option("--input", "input_name", metavar="FILE", help="The file or folder that OUT was made from.")
@click.option("--all", "is_whole", is_flag=True, help="Make every row again.")
@click.option(
    "--rows",
    type=click.IntRange(1, _MOST_ROWS),
    metavar="N",
    help=f"The size of the sample.  [default: {checking.DEFAULT_ROWS}]",
)
@click.option("--seed", type=int, metavar="N", help="Draw the same sample again. Default: a fresh one.")
@click.option(
    "--file",
    "other_files",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="Another file that a step reads, such as known answers.",
)
@click.option(
    "--functions",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="Run the Python code that the manifest names, from this folder.",
)
@click.option("--encoding", metavar="TEXT", help="Of documents or an OpenAI batch file, if the run was given one.")
@json_option
@settings_options(*dict.fromkeys((*_BY_FLAG, *_OF_THE_MACHINE, *HOSTED)), refusal=BadInput)
def verify(
    dataset: str,
    input_name: str | None,
    is_whole: bool,
    rows: int | None,
    seed: int | None,
    other_files: tuple[Path, ...],
    functions: Path | None,
    encoding: str | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Make a dataset's rows again, and name those that differ.

    OUT.manifest.json says how, and no cached answer is used. The exit code is 0 only if OUT is verified.
    --model says where the manifest's model is on this machine.
    """
    if is_whole and (rows or seed is not None):
        raise BadInput("--rows and --seed are for a sample; leave them out with --all.")
    context = click.get_current_context()
    unset = [name for name in _BY_FLAG if context.get_parameter_source(name) is not ParameterSource.COMMANDLINE]
    given = Given(input_name, None if "model" in unset else settings.model, encoding, list(other_files), functions)
    settings = settings.replace(**{name: Settings.model_fields[name].default for name in (*unset, "revision")})
    with interruptible("Interrupted. Nothing is verified."):
        size = None if is_whole else rows or checking.DEFAULT_ROWS
        findings = checking.verify(user_path(dataset), given, settings, TERMINAL, size, seed)
    if as_json:
        texts = {name: list(map(worded, getattr(findings, name))) for name in ("unchecked", "notes")}
        differences = [difference._asdict() for difference in findings.differences]
        print_json({"verified": findings.is_verified} | asdict(findings) | texts | {"differences": differences})
    else:
        _report(findings)
    raise SystemExit(0 if findings.is_verified else INCOMPLETE)


def _report(findings: Findings) -> None:
    for file, row, message in findings.differences:
        click.echo(visible(printable(f"{file}, row {row}: {message}" if row else f"{file} {message}")))
    for obstacle in findings.unchecked:
        say(f"Cannot check: {obstacle}")
    for text in findings.notes:
        note(text)
    click.echo(_verdict(findings))


def _verdict(findings: Findings) -> str:
    rows = f"all {counted(findings.rows, 'row')}" if findings.rows > 1 else "its one row"
    if findings.seed is not None:
        rows = f"{findings.rows_checked:,} of {counted(findings.rows, 'row')}, drawn with --seed {findings.seed}"
    made = f"Made again: {rows}." if findings.rows_checked else "No row was made again."
    if findings.differences:
        return f"Failed: {counted(len(findings.differences), 'difference')}. {made}"
    if findings.is_verified:
        return f"Verified. {made}"
    return f"Inconclusive. {made}" + " They agree as far as they were checked." * bool(findings.rows_checked)
