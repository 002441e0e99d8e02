"""The service's settings. Each is a flag and a PROMPTMILL_* variable."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ByteSize, Field, SecretStr, field_validator

from promptmill.core.data_folder import DATABASE_FILE
from promptmill.core.engine_settings import EngineSettings
from promptmill.core.providers import Provider, parse_providers, provider_name_in


class Settings(EngineSettings):
    workers: int | None = Field(None, ge=1, description="Worker processes. Default: one for every 8 CPUs.")
    stages: int = Field(1, ge=1, description="Split each worker's layers over this many processes, itself included.")
    stall_timeout_s: float = Field(120, gt=0, description="A worker exits when one engine step takes this long.")
    data_dir: Path = Field(Path("~/.local/share/promptmill"), description="Holds the SQLite database and past runs.")
    database_url: SecretStr | None = Field(None, description="A postgresql:// or sqlite:/// URL.")
    cell_database: Path | None = Field(None, description="A SQLite file for the cell cache, which runs share.")
    redis_url: SecretStr | None = Field(None, description="A redis://, rediss:// or unix:// URL.")
    provider: str = Field(
        "", description="NAME=URL of an OpenAI-compatible server, whose models are NAME:MODEL; repeatable."
    )
    max_hosted_requests: int | None = Field(None, ge=0, description="Most requests to send to providers, in all.")
    hosted_timeout_s: float = Field(60, gt=0, description="How long a provider may take for up to 1,000 tokens.")
    log_level: Literal["debug", "info", "warning", "error"] = Field(
        "info", description="How much to log; debug adds a line for each row."
    )

    host: str = Field("127.0.0.1", description="The address to listen on.")
    port: int = Field(8000, ge=0, le=65535, description="The port to listen on; 0 picks a free one.")
    api_key: SecretStr | None = Field(None, description="The bearer key, or several separated by commas.")
    allow_no_key: bool = Field(False, description="Listen beyond loopback without an API key.")
    allowed_hosts: str = Field("", description="Host names, separated by commas, to answer to when there is no key.")
    retention_days: float | None = Field(
        None, gt=0, description="Delete jobs, batches and files this many days after they end. Default: keep them."
    )

    max_body_size: ByteSize = Field(ByteSize(16 * 2**20), gt=0, description="Largest JSON request or input row.")
    max_nesting: int = Field(64, ge=8, le=200, description="Deepest nesting of a JSON request.")
    max_file_size: ByteSize = Field(ByteSize(4 * 2**30), gt=0, description="Largest uploaded file.")
    max_rows: int = Field(10_000_000, ge=1, description="Most rows in one batch.")
    max_n: int = Field(128, ge=1, description="Most choices for one prompt.")
    max_stop_strings: int = Field(64, ge=1, description="Most stop strings in one request.")
    max_stop_length: int = Field(1024, ge=1, description="Most characters in a stop string.")
    max_backlog: int = Field(10_000, ge=1, description="Most unfinished jobs of one model, outside batches.")
    max_backlog_rows: int = Field(50_000_000, ge=1, description="Most unfinished rows of one model, in all batches.")
    max_streams: int = Field(512, ge=1, description="Most streams, long polls and waiting completions per API process.")

    @field_validator("data_dir", "cache_dir")
    @classmethod
    def _has_a_known_home(cls, folder: Path) -> Path:
        try:
            folder.expanduser()
        except RuntimeError:
            raise ValueError(f"{folder.parts[0]} is nobody's home folder") from None
        return folder

    @field_validator("provider", mode="before")
    @classmethod
    def _names_providers(cls, given: Any) -> str:
        pairs = [f"{name}={url}" for name, url in given.items()] if isinstance(given, Mapping) else given
        text = ",".join(map(str, pairs)) if isinstance(pairs, list | tuple) else str(pairs)
        return ",".join(f"{name}={url}" for name, url in parse_providers(text).values())

    @property
    def providers(self) -> dict[str, Provider]:
        return parse_providers(self.provider)

    def provider_of(self, model: str) -> Provider | None:
        """None for a local model."""
        return self.providers.get(provider_name_in(model) or "")

    @property
    def api_keys(self) -> list[str]:
        keys = self.api_key.get_secret_value().split(",") if self.api_key else []
        return [key.strip() for key in keys if key.strip()]

    @property
    def database_location(self) -> str | Path:
        if self.database_url:
            return self.database_url.get_secret_value()
        return self.data_dir.expanduser().resolve() / DATABASE_FILE

    @property
    def redis_location(self) -> str | None:
        return self.redis_url.get_secret_value() if self.redis_url else None

    def replace(self, **changes: Any) -> Self:
        return type(self)(**{**dict(self), **changes})

    def for_model(self, model: str) -> Self:
        """What describes the default model's files does not carry over to another."""
        return (
            self
            if model == self.model
            else self.replace(model=model, revision=None, adapter=None, tokenizer=None, model_class=None)
        )

    def as_environment(self) -> dict[str, str]:
        """For a child process. Unlike flags, variables do not show secrets in the process list."""
        plain = {name: value.get_secret_value() if isinstance(value, SecretStr) else value for name, value in self}
        return {f"PROMPTMILL_{name.upper()}": "" if value is None else str(value) for name, value in plain.items()}
