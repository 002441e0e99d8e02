"""What the engine makes of a job. `dataclasses.asdict` of these is what gets stored."""

from dataclasses import dataclass, field
from typing import Literal

from typing_extensions import TypedDict

FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]


class RequestError(Exception):
    """The request cannot be served as it stands, and running it again would not help."""

    def __init__(self, message: str, *, param: str | None = None, code: str = "invalid_request") -> None:
        super().__init__(message)
        self.message = message
        self.param = param
        self.code = code


class TopLogprob(TypedDict):
    token: str
    bytes: list[int]
    logprob: float


class TokenLogprob(TopLogprob):
    """One entry of OpenAI's chat `logprobs.content`."""

    top_logprobs: list[TopLogprob]


class FunctionCall(TypedDict):
    name: str
    arguments: str  # a JSON object, on one line


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


@dataclass
class Choice:
    text: str  # the answer alone
    token_ids: list[int]  # the reasoning's too, and the end token if one ended the choice
    finish_reason: FinishReason
    logprobs: list[TokenLogprob] | None = None  # one for each of token_ids
    closed_early: bool = False  # structured output was steered to a valid end to fit max_tokens
    reasoning: str | None = None  # None if the model did not reason
    label_logprobs: list[float] | None = None  # a decision's raw log weight of each label
    label_mass: float | None = None  # their sum. Of `choices`, an upper bound: those that cannot win are not finished.
    tool_calls: list[ToolCall] | None = None


@dataclass
class Usage:
    prompt_tokens: int = 0
    completion_tokens: int = 0
    reasoning_tokens: int = 0  # completion tokens between <think> and </think>
    cached_tokens: int = 0  # prompt tokens that were not computed again
    truncated_tokens: int = 0  # prompt tokens dropped by truncate_prompt_tokens
    draft_tokens_proposed: int = 0
    draft_tokens_accepted: int = 0


@dataclass
class EngineTimings:
    waiting_s: float = 0  # inside the engine, before a slot was free
    prefill_s: float = 0  # from getting a slot to the first token
    decode_s: float = 0  # from the first token to the last


@dataclass
class Outcome:
    choices: list[Choice]
    usage: Usage = field(default_factory=Usage)
    timings: EngineTimings = field(default_factory=EngineTimings)
    prompt_text: str | None = None  # set when the prompt came as token ids, for `echo`
    prompt_logprobs: list[TokenLogprob] | None = None  # the first token has no context; its logprob is given as 0
    prompt_token_ids: list[int] | None = None
