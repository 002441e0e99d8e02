"""`promptmill stage`: some of a model's layers, in the pipeline of a worker with --stages."""

import faulthandler
import logging
import os
import signal

import click

from promptmill.cli.options import settings_options
from promptmill.cli.service import cpus_option, head_option, layers_option, supervised_option
from promptmill.jobs.core.logs import say_ready, set_up_logging
from promptmill.jobs.core.settings import Settings
from promptmill.worker import cpus as cpu_sets
from promptmill.worker.stages.address import Address

_SETTINGS = ("model", "revision", "precision", "kernel", "threads", "kv_memory", "lock_memory", "keep_warm")

log = logging.getLogger(__name__)


@click.command()
@layers_option(required=True, help="This stage's layers: a range such as 10-19, or a balanced part such as 2/3.")
@head_option(help="The worker that holds the first layers.")
@cpus_option
@settings_options(*_SETTINGS, "cache_dir", "stall_timeout_s", "log_level")
@supervised_option
def stage(settings: Settings, layers: str, head: Address, cpus: str | None, supervised: bool) -> None:
    """Run some of a model's layers for a worker with --stages.

    The stages trust each other and send unencrypted data, so keep them on a private network.
    """
    share = cpu_sets.pin(cpu_sets.parse_cpus(cpus) if cpus else None, settings.threads)
    set_up_logging(settings, "stage")
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: os._exit(os.EX_OK))  # it holds nothing that the head lacks
    from promptmill.worker.stages.layers import describe_layers  # only now that the process is pinned
    from promptmill.worker.stages.ring import SILENCE_S
    from promptmill.worker.stages.stage import Stage

    log.info("Loading %s", settings.model)
    loaded = Stage(settings.replace(threads=share.threads), layers)
    member = loaded.member

    def on_joined() -> None:
        details = f"{describe_layers(member.layers)} of {settings.model} in {member.precision} ({member.kernel})"
        say_ready("The stage", f"{details}, {share.threads} threads on CPUs {cpu_sets.format_cpus(share.cpus)}")

    def put_off_watchdog() -> None:
        """It prints where the stage is stuck, and exits. The margin is for waiting on a head that has gone."""
        faulthandler.dump_traceback_later(settings.stall_timeout_s + 3 * SILENCE_S, exit=True)

    while True:
        loaded.serve(head, on_joined, put_off_watchdog)
