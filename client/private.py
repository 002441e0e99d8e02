"""A service that is started for one client, and ends with it."""

from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from promptmill.client.connection import Client
from promptmill.client.errors import NoService
from promptmill.client.inputs.rows import Input
from promptmill.client.providing import provide_model
from promptmill.client.reporting import Reporter
from promptmill.client.submission import digest
from promptmill.core.data_folder import RUN_ID_CHARS
from promptmill.core.encoder_requests import DEFAULT_ENCODER
from promptmill.core.errors import SetupError
from promptmill.core.settings import Settings
from promptmill.models.errors import ModelError


@contextmanager
def private_service(
    settings: Settings, folder: str | None, reporter: Reporter, *, needs_model: bool = True
) -> Iterator[Client]:
    """`folder`, in the data folder, keeps it from waiting for another service's rows. Without one, nothing is kept."""
    from promptmill.launcher.local_service import LocalService

    try:
        if needs_model and not settings.provider_of(settings.model):
            provide_model(settings, reporter)
        with (
            nullcontext(settings.data_dir / folder) if folder else TemporaryDirectory(prefix="promptmill-") as path,
            LocalService(settings.replace(data_dir=Path(path)), needs_model=needs_model) as service,
            closing(Client(service.url, service.api_key, reporter, service)) as client,
        ):
            for notice in service.notices:
                reporter.note(notice)
            yield client
    except (SetupError, ModelError) as error:
        raise NoService(str(error)) from None


def default_encoder(settings: Settings) -> str:
    """The model, if one is named and it is an encoder."""
    from promptmill.launcher.local_service import is_an_encoder

    is_named = settings.model != Settings.model_fields["model"].default
    return settings.model if is_named and is_an_encoder(settings) else DEFAULT_ENCODER


def identify_run(settings: Settings, checked: Input) -> str:
    from promptmill.models.identity import text_and_code_identity, weights_identity

    if not checked.needs_model:
        return digest(checked.identity(settings.model))[:RUN_ID_CHARS]
    if provider := settings.provider_of(settings.model):
        return digest(checked.identity(settings.model), provider.identity)[:RUN_ID_CHARS]
    try:
        commit = weights_identity(settings)
        engine = {"precision": settings.precision, **text_and_code_identity(settings)}
    except ModelError as error:
        advice = " The input names it; PROMPTMILL_MODEL overrides that." if settings.model == checked.model else ""
        raise NoService(f"{error}{advice}") from None
    return digest(checked.identity(settings.model), commit, engine)[:RUN_ID_CHARS]
