"""What all of OpenAI's requests share: null for a field left out, and the refusal of features that are not here."""

from collections.abc import Sequence
from typing import Annotated, Any, Protocol

from pydantic import Field, model_validator

from promptmill.core.fields import Strict
from promptmill.core.outcomes import RequestError

Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], Field(max_length=16)
]

OLD_CALLS = "The function calling that `tools` replaced"
# Features that Promptmill lacks, with the values that mean "not used" and so are accepted.
_LACKING: dict[str, tuple[str, tuple[Any, ...]]] = {
    "functions": (OLD_CALLS, ([],)),
    "function_call": (OLD_CALLS, ("none", "auto")),
    "audio": ("Audio", ()),
    "modalities": ("Output other than text", (["text"],)),
    "moderation": ("Moderation", ()),
    "prediction": ("Predicted output", ()),
    "verbosity": ("Setting the verbosity", ("medium",)),
    "web_search_options": ("Web search", ()),
    "suffix": ("Inserting before a suffix", ("",)),
    # Of a response's tools and calls. The package's own objects spell the first with an underscore.
    **dict.fromkeys(("async", "async_"), ("A call that the model does not wait for", (False,))),
    "defer_loading": ("Searching for tools", (False,)),
    "allowed_callers": ("A call from a program", (["direct"], ["direct", "programmatic"], ["programmatic", "direct"])),
    "caller": ("A call from a program", ({"type": "direct"},)),
    "namespace": ("A namespace of tools", ("",)),
}
# vLLM's names for structured output, and what to send instead.
_CALLED_OTHERWISE = {
    "guided_choice": "`choices`",
    "guided_regex": "`regex`",
    "guided_json": "`response_format`",
    "guided_grammar": "`regex` or `response_format`",
    "structured_outputs": "`choices`, `regex` or `response_format`",
}


class _Part(Protocol):
    @property
    def text(self) -> str: ...


def text_of(content: str | Sequence[_Part]) -> str:
    return content if isinstance(content, str) else "\n".join(part.text for part in content)


class Nullable(Strict):
    """In OpenAI's protocol, null means the same as leaving the field out."""

    @model_validator(mode="before")
    @classmethod
    def _drop_unused(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        return {name: _whole(value) for name, value in data.items() if value is not None and name not in _LACKING}


def _whole(value: Any) -> Any:
    """pandas writes 100 as 100.0 once a column has a gap."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def lacking(feature: str, param: str) -> RequestError:
    return RequestError(f"{feature} is not supported (`{param}`).", param=param, code="unsupported_parameter")


def refuse_lacking_fields(data: Any, place: str = "") -> None:
    """Runs before validation, so that the error names the feature instead of calling its field unknown."""
    if not isinstance(data, dict):
        return
    for name in data.keys() & _LACKING.keys():
        feature, unused_values = _LACKING[name]
        if data[name] is not None and data[name] not in unused_values:
            raise lacking(feature, place + name)
    for name in data.keys() & _CALLED_OTHERWISE.keys():
        if data[name] is not None:
            message = f"`{name}` is a field of vLLM. Here, use {_CALLED_OTHERWISE[name]}."
            raise RequestError(message, param=place + name, code="unknown_parameter")
