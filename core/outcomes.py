"""What an engine makes of a job: an `Outcome`, whose `kind` is its request's. Also how each is stored."""

from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple

from typing_extensions import TypedDict

FinishReason = Literal["stop", "length", "tool_calls", "cancelled"]
LOWEST_LOGPROB = -9999.0  # OpenAI's stand-in for minus infinity, which JSON lacks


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


class EngineTimings(NamedTuple):
    waiting_s: float = 0  # inside the engine, before a slot was free
    prefill_s: float = 0  # from getting a slot to the first token
    decode_s: float = 0  # from the first token to the last


@dataclass
class Completion:
    """Of a language model."""

    choices: list[Choice]
    usage: Usage = field(default_factory=Usage)
    timings: EngineTimings = field(default_factory=EngineTimings)  # they are stored beside the outcome
    prompt_text: str | None = None  # set when the prompt came as token ids, for `echo`
    prompt_logprobs: list[TokenLogprob] | None = None  # the first token has no context; its logprob is given as 0
    prompt_token_ids: list[int] | None = None


class TextOutcome(Completion):
    """It has a choice for each of `n`."""

    kind: ClassVar[Literal["text"]] = "text"


class DecisionOutcome(Completion):
    """It has a choice for each question."""

    kind: ClassVar[Literal["decision"]] = "decision"

    @property
    def label_logprobs(self) -> list[list[float]]:
        return [choice.label_logprobs or [] for choice in self.choices]


class TextError(NamedTuple):
    """Why one of a job's texts has no result."""

    code: str
    message: str


@dataclass
class Encoding:
    """Of an encoder. A text is known by its index in the request."""

    tokens: list[int]  # read of each text
    too_long: list[int]  # the texts that were truncated, or read in windows
    errors: dict[int, TextError]
    usage: Usage
    timings: EngineTimings = field(default_factory=EngineTimings)


@dataclass(kw_only=True)
class VectorsOutcome(Encoding):
    kind: ClassVar[Literal["vectors"]] = "vectors"
    dimensions: int
    vectors: bytes  # little-endian float32, with zeros for a text that failed. They are stored beside the JSON.

    def vector(self, index: int) -> bytes:
        size = 4 * self.dimensions
        return self.vectors[index * size : (index + 1) * size]


@dataclass(kw_only=True)
class ScoresOutcome(Encoding):
    kind: ClassVar[Literal["scores"]] = "scores"
    labels: list[str]
    scores: list[list[float]]  # a probability for each label, or a cross-encoder's one score; none if the text failed
    are_logits: bool = False  # a cross-encoder may leave the sigmoid out


Outcome = TextOutcome | DecisionOutcome | VectorsOutcome | ScoresOutcome


def stored_outcome(outcome: Outcome) -> dict[str, Any]:
    """Like dataclasses.asdict, without its deep copy of every token id."""
    stored = vars(outcome) | {"usage": vars(outcome.usage)}
    del stored["timings"]
    if isinstance(outcome, Completion):
        return stored | {"choices": [vars(choice) for choice in outcome.choices]}
    stored.pop("vectors", None)
    return stored | {"errors": [{"index": index, **error._asdict()} for index, error in outcome.errors.items()]}


def read_outcome(kind: str, stored: dict[str, Any], vectors: bytes | None = None) -> Outcome:
    fields: dict[str, Any] = stored | {"usage": Usage(**stored["usage"])}
    if kind in ("text", "decision"):
        fields["choices"] = [Choice(**choice) for choice in stored["choices"]]
        return TextOutcome(**fields) if kind == "text" else DecisionOutcome(**fields)
    fields["errors"] = {error["index"]: TextError(error["code"], error["message"]) for error in stored["errors"]}
    return VectorsOutcome(**fields, vectors=vectors or b"") if kind == "vectors" else ScoresOutcome(**fields)
