from typing import NamedTuple

from promptmill.jobs.core.outcomes import TokenLogprob


class Token(NamedTuple):
    """New text of one choice, as a stream says it."""

    choice: int
    text: str
    logprobs: list[TokenLogprob] | None
    event_id: str  # the characters said of each choice, and their checksum
    reasoning: str  # all of it comes before any text
