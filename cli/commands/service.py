"""The commands that run the service: `serve` for all of it, and the others for its parts."""

import faulthandler
import logging
import os
import signal
import socket
import time
from functools import partial

import click

from promptmill.cli.flags.settings import ENGINE, HTTP, SERVICE, STORAGE, default_text, settings_options
from promptmill.cli.messages import note, say
from promptmill.core.errors import SetupError
from promptmill.core.process.imports import without_collecting
from promptmill.core.process.logs import say_ready, set_up_logging
from promptmill.core.settings import Settings
from promptmill.worker import cpus as cpu_sets
from promptmill.worker.stages.address import Address, parse_address

_STAGE = ("model", "revision", "adapter", "precision", "kernel", "threads", "kv_memory", "lock_memory", "keep_warm")

log = logging.getLogger(__name__)

# The supervisor has made the checks. Its child must also start while Redis is restarting, or when there is none.
supervised_option = click.option(
    "--supervised", is_flag=True, hidden=True, callback=lambda context, _, on: context.meta.setdefault("supervised", on)
)
cpus_option = click.option(
    "--cpus", metavar="LIST", envvar="PROMPTMILL_CPUS", help="CPUs to pin to, as 0-3,8. Default: all."
)
layers_option = partial(click.option, "--layers", metavar="RANGE", envvar="PROMPTMILL_LAYERS")
head_option = partial(
    click.option,
    "--head",
    metavar="HOST:PORT",
    envvar="PROMPTMILL_HEAD",
    default=str(Address()),
    show_default=True,
    callback=lambda _context, _option, text: parse_address(text),
)


@click.command()
@click.option(
    "--model",
    "models",
    multiple=True,
    help=f"A hub id, a folder or a weights file. Repeat it to serve several.  [default: {default_text('model')}]",
)
@settings_options(*(name for name in ENGINE if name != "model"), *SERVICE, *HTTP)
def serve(settings: Settings, models: tuple[str, ...]) -> None:
    """Run the whole service on this machine."""
    with without_collecting():
        from promptmill.batches.run_folders import upgrade_runs
        from promptmill.launcher.local_service import LocalService, is_an_encoder

    if models:  # the default is the last language model, since the other settings describe that
        writing = (
            model for model in reversed(models) if not is_an_encoder(settings.replace(model=model, revision=None))
        )
        settings = settings.replace(model=next(writing, models[-1]) if len(models) > 1 else models[0])
    if others := [model for model in dict.fromkeys(models) if model != settings.model]:
        local = [] if settings.provider_of(settings.model) else [one for one in others if not settings.provider_of(one)]
        note(f"The default model is {settings.model}." + f" It shares the CPUs with {', '.join(local)}." * bool(local))
    set_up_logging(settings, "serve")
    for line in () if settings.database_url else upgrade_runs(settings.data_dir):
        note(line)
    stop_signals: list[int] = []
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as nohup sets it
            signal.signal(number, lambda number, _: stop_signals.append(number))
    with LocalService(settings, public=True) as service:
        service.serve(others)
        for notice in service.notices:
            say(notice)
        while not stop_signals:
            service.check()
            service.serve_on_demand()
            time.sleep(0.2)


@click.command()
@settings_options("model", *STORAGE, "redis_url", "log_level", *HTTP)
@click.option("--listen-fd", type=int, hidden=True)
@supervised_option
def api(settings: Settings, listen_fd: int | None, supervised: bool) -> None:
    """Run the HTTP API alone."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads would spin on the workers' CPUs
    with without_collecting():
        from promptmill.launcher import preflight

    set_up_logging(settings, "api")
    listener = preflight.listen(settings) if listen_fd is None else socket.socket(fileno=listen_fd)
    if not supervised:
        _check_shared_parts(settings)
    with without_collecting():
        from promptmill.launcher.api_server import ApiServer

    ApiServer(settings, listener).run()


@click.command()
@cpus_option
@click.option("--check", is_flag=True, help="Start nothing; fail unless a worker on this host holds a lease.")
@settings_options(*ENGINE, *(name for name in SERVICE if name != "workers"))
@layers_option(help="With --stages: this worker's own layers, as 0-9. Default: a balanced part.")
@head_option(help="With --stages: this machine's address on a private network, where each `promptmill stage` joins.")
@click.option("--turns-fd", "slices_fd", type=int, hidden=True)
@click.option("--requests-fd", type=int, hidden=True)
@supervised_option
def worker(
    settings: Settings,
    cpus: str | None,
    check: bool,
    layers: str | None,
    head: Address,
    slices_fd: int | None,
    requests_fd: int | None,
    supervised: bool,
) -> None:
    """Run one worker alone."""
    if check:
        from promptmill.launcher import preflight

        preflight.check_own_worker(settings)
        return
    if settings.stages == 1 and (layers or head != Address()):
        raise SetupError("--layers and --head apply only with --stages 2 or more.")
    share = cpu_sets.pin(cpu_sets.parse_cpus(cpus) if cpus else None, settings.threads)
    set_up_logging(settings, "worker")
    if not supervised:
        _check_shared_parts(settings)
    with without_collecting():
        from promptmill.worker.process import open_engine, open_hosted_engine, work

    if provider := settings.provider_of(settings.model):
        if not supervised:
            from promptmill.launcher.preflight import check_hosted_model

            check_hosted_model(provider, settings)
        work(settings, share, open_hosted_engine(provider, settings, requests_fd))
    work(settings, share, open_engine(settings.replace(threads=share.threads), layers, head), slices_fd)


@click.command()
@settings_options(*STORAGE)
def migrate(settings: Settings) -> None:
    """Create the database's tables, or bring them up to date."""
    from promptmill.batches.run_folders import upgrade_runs
    from promptmill.core.data_folder import DATABASE_FILE
    from promptmill.ledger.database import Database
    from promptmill.ledger.space import make_shrinkable
    from promptmill.migrations.folders import upgrade_in_folder
    from promptmill.migrations.upgrade import upgrade

    for line in upgrade_runs(settings.data_dir):
        note(line)
    database = Database(settings.database_location)
    changed = not settings.database_url and upgrade_in_folder(settings.data_dir.expanduser() / DATABASE_FILE)
    changed |= upgrade(database)
    make_shrinkable(database)
    click.echo(f"{database} {'is now' if changed else 'was already'} at schema {database.revision()}.")


def _check_shared_parts(settings: Settings) -> None:
    from promptmill.launcher import preflight

    if not settings.redis_location:
        raise SetupError("Set --redis-url to the Redis that the API and the workers share, or use `promptmill serve`.")
    preflight.check_redis(settings.redis_location)
    preflight.check_database(settings)


@click.command()
@layers_option(required=True, help="This stage's layers: a range such as 10-19, or a balanced part such as 2/3.")
@head_option(help="The worker that holds the first layers.")
@cpus_option
@settings_options(*_STAGE, "cache_dir", "stall_timeout_s", "log_level")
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
