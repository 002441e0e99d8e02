"""What a job asks for. Every route and command translates onto `JobRequest`."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

TokenId = Annotated[int, Field(ge=0, lt=2**31)]


class Strict(BaseModel):
    """Refuses unknown fields and wrong types, so that no parameter is silently ignored."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


class Message(Strict):
    role: Literal["system", "user", "assistant"]
    content: str


class JsonSchema(Strict):
    name: str | None = None
    description: str | None = None
    strict: bool | None = None
    schema_: dict[str, Any] = Field(alias="schema")

    model_config = ConfigDict(serialize_by_alias=True)


class ResponseFormat(Strict):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: JsonSchema | None = None

    @model_validator(mode="after")
    def _schema_goes_with_its_type(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError("`json_schema` is required when `type` is 'json_schema', and only then")
        return self


class Sampling(Strict):
    """How to generate. A field left at None takes the model's own default."""

    max_tokens: int | None = Field(None, ge=1, description="Most tokens to generate.")
    min_tokens: int = Field(0, ge=0, description="End tokens and stop strings are held off until this many tokens.")
    temperature: float | None = Field(None, ge=0, description="0 always picks the likeliest token.")
    top_k: int | None = Field(None, ge=-1, description="Keep the k likeliest tokens; 0 or -1 keeps all.")
    top_p: float | None = Field(None, ge=0, le=1, description="Keep the likeliest tokens that sum to this probability.")
    min_p: float | None = Field(None, ge=0, le=1, description="Drop tokens below this share of the likeliest one.")
    seed: int | None = Field(None, ge=-(2**63), lt=2**63, description="Fixes the random choices.")
    n: int = Field(1, ge=1, description="Independent answers to the prompt.")
    stop: str | list[str] | None = Field(None, description="End before any of these strings.")
    stop_token_ids: list[TokenId] | None = Field(None, description="End at any of these tokens.")
    ignore_eos: bool = Field(False, description="Go on past the model's end tokens.")
    repetition_penalty: float | None = Field(None, gt=0, description="Above 1, discourages tokens already seen.")
    presence_penalty: float = Field(0, ge=-2, le=2, description="Subtracted from tokens already generated.")
    frequency_penalty: float = Field(0, ge=-2, le=2, description="Subtracted once for each earlier use of a token.")
    penalty_add: float = Field(0, ge=0, le=2, description="Added to a token's decaying penalty when it is generated.")
    penalty_decay: float = Field(1, ge=0, le=1, description="Multiplies every decaying penalty after each token.")
    logit_bias: dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]] | None = (
        Field(None, description="Added to the logits of these token ids.")
    )
    logprobs: int | None = Field(None, ge=0, le=20, description="Report log-probabilities, with this many rivals.")
    prompt_logprobs: bool = Field(False, description="With `logprobs`, report them for the prompt's tokens too.")
    truncate_prompt_tokens: int | None = Field(None, ge=1, description="Keep only the prompt's last tokens.")
    chat_template_kwargs: dict[str, Any] | None = Field(None, description="Variables for the model's chat template.")
    response_format: ResponseFormat | None = Field(None, description="Answer in JSON, optionally to a schema.")
    regex: str | None = Field(None, description="The whole answer matches this regular expression.")
    choices: list[str] | None = Field(None, min_length=1, description="The answer is exactly one of these strings.")

    @property
    def stop_strings(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []


class JobRequest(Sampling):
    model: str | None = Field(None, description="Defaults to the service's model.")
    prompt: str | list[TokenId] | None = Field(None, description="Raw text or token ids.")
    messages: list[Message] | None = Field(None, min_length=1, description="A conversation, for the chat template.")
    as_user_turn: bool = Field(False, description="Send a text `prompt` as a user turn if the model has a template.")

    @model_validator(mode="after")
    def _has_one_input(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give either `prompt` or `messages`")
        return self
