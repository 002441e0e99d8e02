from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple, NotRequired, TypedDict

from promptmill.core.outcomes import TokenLogprob, ToolCall


class CallDelta(TypedDict):
    """As in OpenAI's chunks. The first of a call has its id and name, and the `arguments` of all join up."""

    index: int
    id: NotRequired[str]
    type: NotRequired[Literal["function"]]
    function: dict[str, str]


class Token(NamedTuple):
    """New text of one choice, as a stream says it."""

    choice: int
    text: str
    logprobs: list[TokenLogprob] | None
    event_id: str  # the characters said of each choice, and their checksum
    reasoning: str  # all of it comes before any text
    tool_calls: Sequence[CallDelta] = ()  # they come after all text


# On their way from the engine, a choice's calls are one more text, with a line for each: "\nID NAME ARGUMENTS".
# So they are counted, compared and resumed as any text is. A line's id and name always arrive in one piece.
def calls_as_text(calls: Iterable[ToolCall]) -> str:
    return "".join(f"\n{call['id']} {call['function']['name']} {call['function']['arguments']}" for call in calls)


def call_deltas(stretch: str, calls_begun: int) -> list[CallDelta]:
    """Of the stretch of that text which follows the beginnings of so many calls."""
    rest, *lines = stretch.split("\n")
    deltas: list[CallDelta] = [{"index": calls_begun - 1, "function": {"arguments": rest}}] if rest else []
    for index, line in enumerate(lines, calls_begun):
        call_id, _, named = line.partition(" ")
        name, _, arguments = named.partition(" ")
        function = {"name": name, "arguments": arguments}
        deltas.append({"index": index, "id": call_id, "type": "function", "function": function})
    return deltas
