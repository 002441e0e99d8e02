"""`promptmill score`: the perplexity of a text, and what a lower precision costs on it."""

from dataclasses import asdict
from typing import BinaryIO, get_args

import click

from promptmill.cli.flags.client import json_option
from promptmill.cli.flags.settings import ENGINE, settings_options
from promptmill.cli.messages import note, print_json
from promptmill.client.errors import BadInput
from promptmill.client.reporting import counted
from promptmill.core.engine_settings import Precision
from promptmill.core.settings import Settings
from promptmill.files.records import InputError, Reading
from promptmill.files.text import NOT_TEXT, has_undecoded_bytes, text_lines
from promptmill.worker.engine.scoring import DEFAULT_WINDOW_TOKENS, Fit, Score, score_text

_SERVING_ONLY = ("max_batch", "speculate", "lock_memory", "keep_warm")


@click.command()
@click.argument("file", type=click.File("rb"))
@click.option(
    "--compare",
    type=click.Choice(get_args(Precision)),
    help="Also run in this precision, and report the KL divergence from it.",
)
@click.option(
    "--window",
    type=click.IntRange(min=2),
    metavar="N",
    help=f"Tokens in a window.  [default: {DEFAULT_WINDOW_TOKENS}, or the context if that is less]",
)
@click.option("--max-windows", type=click.IntRange(min=1), metavar="N", help="Score only the first N windows.")
@click.option("--encoding", help="The file's encoding, if it is not told rightly.")
@json_option
@settings_options(*(name for name in ENGINE if name not in _SERVING_ONLY))
def score(
    file: BinaryIO,
    compare: Precision | None,
    window: int | None,
    max_windows: int | None,
    encoding: str | None,
    as_json: bool,
    settings: Settings,
) -> None:
    """Measure the model's perplexity on the text in FILE (- for standard input)."""
    result = score_text(settings, _read(file, encoding), compare, window, max_windows)
    for notice in result.notices:
        note(notice)
    if as_json:
        print_json(asdict(result))
    else:
        click.echo("\n".join(_report(result)))


def _read(file: BinaryIO, encoding: str | None) -> str:
    reading = Reading(encoding=encoding)
    try:
        lines = list(text_lines(file, reading))
    except LookupError:
        raise BadInput(f"--encoding: {encoding} is not a text encoding.") from None
    except InputError as error:
        raise BadInput(f"The file cannot be read: {error}.") from None
    for notice in reading.notices:
        note(notice)
    for number, line in enumerate(lines, 1):
        if has_undecoded_bytes(line) or "\x00" in line:
            raise BadInput(f"Line {number} {NOT_TEXT}.")
    return "".join(lines).replace("\r\n", "\n").replace("\r", "\n")


def _report(result: Score) -> list[str]:
    lines = [
        f"Scored {counted(result.scored_tokens, 'token')} in {counted(result.windows, 'window')} "
        f"of up to {result.window_tokens:,}.",
        _fit_line(result),
    ]
    if reference := result.reference:
        lines += [
            _fit_line(reference),
            f"{result.precision} against {reference.precision}: KL {reference.mean_kl:.6f} nats a token, "
            f"perplexity {result.perplexity / reference.perplexity - 1:+.2%}, "
            f"same top token {reference.top_token_agreement:.1%}",
        ]
    return lines


def _fit_line(fit: Fit) -> str:
    return f"{fit.precision}: mean negative log-likelihood {fit.mean_nll:.4f}, perplexity {fit.perplexity:.3f}"
