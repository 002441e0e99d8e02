"""A decision: the model writes the first words of an answer, and their log-probabilities weigh the labels."""

import math
from collections.abc import Awaitable, Callable

from promptmill.core.decisions import bare_label
from promptmill.core.outcomes import Choice, DecisionOutcome, RequestError, Usage
from promptmill.core.records import Json
from promptmill.core.requests import JobRequest
from promptmill.core.validation import shown
from promptmill.worker.engine.hosted import replies
from promptmill.worker.engine.hosted.chat import Chat, messages_of, parts_of
from promptmill.worker.engine.hosted.labels import Labels
from promptmill.worker.engine.hosted.replies import ChatReply
from promptmill.worker.engine.hosted.sender import Caller

_OPTIONAL: Json = {"temperature": 0, "logprobs": True, "top_logprobs": 20}  # OpenAI's and vLLM's most
_FEWEST_TOKENS = 16  # some servers refuse a lower limit
_REASONING_TOKENS = 4096


class Decider:
    def __init__(self, chat: Chat) -> None:
        self._chat = chat
        self._reasons = False  # whether the model has been seen to, so that it needs room for that

    def prepare(self, request: JobRequest) -> Callable[[Caller], Awaitable[DecisionOutcome]]:
        """Raises RequestError."""
        questions = [
            (messages_of(self._chat.model, asked), Labels(question.labels))
            for asked, question in zip(request.for_each_question(), request.questions or (), strict=True)
        ]
        # Those of the Decisions API have a text, and its reply has no way to leave a probability out.
        needs_weights = any(question.text for question in request.questions or ())

        async def decide(caller: Caller) -> DecisionOutcome:
            outcome = DecisionOutcome([])
            for messages, labels in questions:
                outcome.choices.append(choice := await self._weigh(caller, messages, labels, outcome.usage))
                if needs_weights and choice.label_mass is None:
                    message = f"{self._chat.model} gives no log-probabilities, which this needs."
                    raise RequestError(message, param="model", code="provider_refused")
            return outcome

        return decide

    async def _weigh(self, caller: Caller, messages: list[Json], labels: Labels, usage: Usage) -> Choice:
        """Its choice is not bound to the labels, so it is told them unless the prompt does that."""
        tries = [messages] * labels.are_named_in(" ".join(message["content"] for message in messages))
        for asked in (*tries, _with_instruction(messages, labels)):
            given = await self._answer(caller, asked, labels, usage)
            reasoning, text = parts_of(given)
            if weights := labels.weights(_answer_tokens(given, text)):
                mass = min(1, math.fsum(map(math.exp, weights)))
            elif (number := labels.beginning(text)) is not None:
                weights, mass = bare_label(number, len(labels.names)), None
            else:
                continue
            label = labels.names[weights.index(max(weights))]
            return Choice(label, [], "stop", reasoning=reasoning, label_logprobs=weights, label_mass=mass)
        raise RequestError(f"{self._chat.model} answered {shown(text)}, which is none of the labels.", code="no_label")

    async def _answer(self, caller: Caller, messages: list[Json], labels: Labels, usage: Usage) -> replies.Choice:
        def read(reply: ChatReply) -> replies.Choice:
            reply.add_usage_to(usage)
            parts_of(reply.choices[0])
            return reply.choices[0]

        while True:
            has_room = self._reasons
            tokens = max(_FEWEST_TOKENS, *(len(name.encode()) for name in labels.names)) + _REASONING_TOKENS * has_room
            given = await self._chat.complete(caller, {"messages": messages, "max_tokens": tokens}, _OPTIONAL, read)
            if has_room or given.finish_reason != "length" or parts_of(given)[1].strip():
                return given
            self._reasons = True


def _with_instruction(messages: list[Json], labels: Labels) -> list[Json]:
    instruction, last = f"Answer with one of these and nothing else: {', '.join(labels.names)}", messages[-1]
    if last["role"] == "user":
        return [*messages[:-1], last | {"content": f"{last['content']}\n\n{instruction}"}]
    return [*messages, {"role": "user", "content": instruction}]


def _answer_tokens(given: replies.Choice, text: str) -> list[replies.Token]:
    """Without those of any reasoning. None, if they are not this text's."""
    tokens = (given.logprobs and given.logprobs.content) or []
    ends = [place for place, token in enumerate(tokens, 1) if token.token.strip() == "</think>"]
    tokens = tokens[ends[-1] :] if ends else tokens
    spelled, opening = "".join(token.token for token in tokens).strip(), text.strip()
    has_thought = not ends and parts_of(given)[0] is not None
    return [] if has_thought and not (opening and spelled.startswith(opening)) else tokens
