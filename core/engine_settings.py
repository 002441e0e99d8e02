"""The settings that shape one engine. The service's `Settings` extend them."""

from pathlib import Path
from typing import Literal

from pydantic import ByteSize, Field
from pydantic_settings import BaseSettings, SettingsConfigDict

Precision = Literal["int8", "int4", "bf16", "fp32"]


class EngineSettings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PROMPTMILL_", env_ignore_empty=True, protected_namespaces=())

    model: str = Field("HuggingFaceTB/SmolLM2-360M-Instruct", description="A hub id, a folder or a weights file.")
    revision: str | None = Field(None, description="A branch, tag or commit of the hub model.")
    adapter: str | None = Field(None, description="A PEFT LoRA to merge into the model: a folder or a hub id.")
    precision: Precision = Field("int8", description="int8, int4 and bf16 run on the native kernels, fp32 on torch.")
    kernel: str | None = Field(
        None,
        description="amx, avx512_vnni, avx_vnni, avx512, avx2, neon_i8mm, neon_dot or plain. Default: the fastest.",
    )
    threads: int | None = Field(None, ge=1, description="Threads per worker. Default: one for each of its CPUs.")
    kv_memory: ByteSize = Field(ByteSize(2 * 2**30), gt=0, description="Most memory for a worker's KV cache, as 2GiB.")
    max_batch: int = Field(64, ge=1, le=1024, description="Rows that a worker decodes at once.")
    speculate: int | None = Field(
        None, ge=0, le=16, description="Most draft tokens a step; 0 is off. Default: 8, for a lone row."
    )
    lock_memory: bool = Field(False, description="Pin the weights in RAM.")
    keep_warm: bool = Field(False, description="Touch the weights while idle, so that they are not paged out.")
    cache_dir: Path = Field(
        Path("~/.cache/promptmill"), description="Where packed weights and converted documents are kept."
    )
    tokenizer: str | None = Field(None, description="A tokenizer file, folder or hub id, in place of the model's own.")
    model_class: str | None = Field(None, description="module:Class of a torch module that maps token ids to logits.")
    trust_remote_code: bool = Field(False, description="Let transformers run code from the model's repository.")
