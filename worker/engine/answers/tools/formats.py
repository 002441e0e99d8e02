"""How each family of models writes a call."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from promptmill.models.text_format import TextFormat
from promptmill.worker.engine.answers.tools import notations
from promptmill.worker.engine.answers.tools.notations import Call, Schemas


@dataclass(frozen=True)
class CallFormat:
    """A block is `start`, one call or a list of them, and `end`. A call is {"name": ..., "arguments": ...}."""

    start: str
    end: str = ""
    is_list: bool = False
    is_single: bool = False  # the template takes one call a turn
    line_break: str = ""  # around the call
    arguments_key: str = "arguments"
    may_omit_start: bool = False
    read: Callable[[str, Schemas], list[Call]] | None = None  # for another notation: all that follows `start`
    write: Callable[[Call], str] | None = None

    def head(self, name: str) -> str:
        return f'{{"name": "{name}", "{self.arguments_key}": '

    def beginnings(self, names: list[str]) -> list[str]:
        """Texts that show that the model is calling."""
        leads = ("{", '{"type": "function", ') if self.may_omit_start else ()
        return [self.start, *(f'{lead}"name": "{name}"' for lead in leads for name in names)]

    def written(self, calls: list[Call], as_text: Callable[[str], str]) -> str:
        """For a template that leaves earlier calls out."""
        texts = [as_text((self.write or self._as_json)(call)) for call in calls]
        blocks = [f"[{', '.join(texts)}]"] if self.is_list else texts
        return "\n".join(self.line_break.join((self.start, block, self.end)) for block in blocks)

    def _as_json(self, call: Call) -> str:
        return f"{self.head(call[0])}{json.dumps(call[1], ensure_ascii=False)}}}"


TAGGED_JSON = CallFormat("<tool_call>", "</tool_call>", line_break="\n", may_omit_start=True)

# By a sign in the template or among the tokens. The first that is found counts.
FORMATS = {
    "<parameter=": CallFormat("<tool_call>", "</tool_call>", read=notations.read_xml),  # Qwen3.5
    "<|tool_call>": CallFormat("<|tool_call>", "<tool_call|>", read=notations.read_gemma),  # Gemma 4
    "<|tool_call_start|>": CallFormat(  # LFM
        "<|tool_call_start|>",
        "<|tool_call_end|>",
        is_list=True,
        read=notations.read_python,
        write=notations.write_python,
    ),
    "[ARGS]": CallFormat("[TOOL_CALLS]", "}", read=notations.read_mistral),  # Ministral 3
    "[TOOL_CALLS]": CallFormat("[TOOL_CALLS]", is_list=True),  # earlier Mistrals
    "<|/tool_call|>": CallFormat("<|tool_call|>", "<|/tool_call|>", is_list=True),  # Phi-4-mini
    "<|tool_call|>": CallFormat("<|tool_call|>", is_list=True),  # Granite 3
    "<tool_call>": TAGGED_JSON,  # Granite 4, Qwen2.5, Qwen3, SmolLM3
    "<|python_tag|>": CallFormat(  # Llama 3
        "<|python_tag|>", is_single=True, arguments_key="parameters", may_omit_start=True
    ),
}


def own_format(text: TextFormat) -> CallFormat | None:
    tokens = {token.content for token in text.vocabulary.added.values()}
    return next((found for sign, found in FORMATS.items() if sign in text.template_source or sign in tokens), None)
