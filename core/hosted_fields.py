"""What a hosted model can be asked. Many servers drop a field that they do not know, so no other is ever sent."""

from collections.abc import Mapping
from typing import Any

from promptmill.core.outcomes import RequestError
from promptmill.core.requests import Sampling
from promptmill.core.validation import printable

SENT_AS_THEY_ARE = (
    *("max_tokens", "temperature", "top_p", "n", "stop", "presence_penalty", "frequency_penalty"),
    *("tools", "tool_choice", "parallel_tool_calls"),
)
_HONOURED = (*SENT_AS_THEY_ARE, "seed", "logprobs", "response_format")
_UNSET = {name: field.default for name, field in Sampling.model_fields.items() if name not in _HONOURED}
_UNSET |= dict.fromkeys(("raw", "continue_final_message", "return_prompt_ids"), False)
_ADVICE = {"choices": "Use labels, or a schema with `enum`", "regex": "Use `must_match`, or a schema"}


def refuse_unhosted_fields(model: str, fields: Mapping[str, Any], prefix: str = "") -> None:
    """`fields` are those of a request, a dataset or a step. `prefix` is their place."""
    for name, unset in _UNSET.items():
        if fields.get(name) not in (None, unset, [], {}):
            advice = _ADVICE.get(name, "Leave it out, or use a local model")
            message = f"{printable(model)} is a hosted model, which cannot honour `{prefix}{name}`. {advice}."
            raise RequestError(message, param=prefix + name, code="unsupported_parameter")
