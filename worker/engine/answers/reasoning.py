"""What a model writes between <think> and </think>. Any kind of answer can follow it, and sees none of it."""

from collections import deque
from dataclasses import replace
from enum import Enum, auto

from promptmill.core.outcomes import Choice, TokenLogprob
from promptmill.core.requests import JobRequest
from promptmill.models.text_format import TextFormat
from promptmill.models.vocabulary import REASONING_END, REASONING_START
from promptmill.worker.engine.answers.detokenizer import Detokenizer
from promptmill.worker.engine.answers.text import Answer, also_allowing, only_allowing

_START, _END = REASONING_START.encode(), REASONING_END.encode()
_MOST_OPENING_TOKENS = 12  # for some blank space, and the tag letter by letter


class Stage(Enum):
    UNDECIDED = auto()  # the model may yet open its reasoning. Only a tag at the very start counts.
    THINKING = auto()
    CLOSING = auto()  # the tokens are dictated
    PAUSING = auto()  # blank space before a free answer
    OVER = auto()


class Reasoning:
    """It takes a sequence's tokens until it is over. They count against `max_tokens`, as the answer's do."""

    def __init__(self, text: TextFormat, request: JobRequest, answer: Answer, is_open: bool) -> None:
        self.stage = Stage.UNDECIDED
        self.thought_tokens = 0  # those between the tags
        self._answer = answer
        self._thinking = text.thinking
        self._vocabulary = text.vocabulary
        self._asked_budget = request.thinking_budget
        self._was_unasked = request.thinking is None
        self._budget: int | None = None
        self._tokens: list[tuple[int, TokenLogprob | None]] = []
        self._dictated: deque[int] = deque()
        self._detokenizer = Detokenizer([REASONING_END])
        self._tail = b""
        self._blank = ""  # held back, as it is dropped if the end tag follows
        self._pieces: list[str] | None = None
        self._pieces_taken = self._tokens_taken = 0
        if is_open:
            self._open()

    @property
    def is_over(self) -> bool:
        return self.stage is Stage.OVER

    @property
    def was_left_out(self) -> bool:
        return self._pieces is None and self.is_over

    @property
    def spare_tokens(self) -> int:
        """The most that can be spent on thinking, if the answer is to follow."""
        opening_tokens = len(self._tokens) or int(self.stage is Stage.UNDECIDED)
        return self._answer.max_tokens - opening_tokens - len(self._thinking.closing_ids) - self._answer.needed_tokens

    @property
    def must_go_on(self) -> bool:
        """No end token may come now."""
        return self.stage is Stage.THINKING and (self._asked_budget is not None or self._answer.is_bound)

    def allowed_tokens(self) -> bytes | None:
        if self.stage is Stage.CLOSING:
            return only_allowing(self._vocabulary.size, self._dictated[0])
        if self.stage is Stage.UNDECIDED and (mask := self._answer.allowed_tokens()):
            return also_allowing(mask, self._thinking.start_token_id or 0)
        return None

    def keeps_mask(self, earlier: Stage | None) -> bool:
        """Whether a draw that was planned at an earlier stage, as for a draft, still holds."""
        return self.stage is earlier and self.stage is not Stage.CLOSING

    def takes(self, token_id: int) -> bool:
        """Ask before `add` if the answer is not drawn token by token, and so could not take the token instead."""
        if self.stage is Stage.UNDECIDED and token_id != self._thinking.start_token_id:
            self.stage = Stage.OVER
        return not self.is_over

    def add(self, token_id: int, logprob: TokenLogprob | None) -> None:
        data, ends = self._vocabulary.text_bytes(token_id), token_id in self._answer.end_token_ids
        is_answer = ends or token_id == self._answer.marker_id
        if self.stage is Stage.PAUSING and (is_answer or data.strip()):
            self._hand_over()
            self._answer.add(token_id, logprob)
            return
        self._tokens.append((token_id, logprob))
        if self.stage is Stage.UNDECIDED:
            self._decide(data, is_answer)
        elif self.stage is Stage.CLOSING:
            self._dictated.popleft()
            self._close_with(list(self._dictated))
        elif ends:
            self._write(self._detokenizer.flush())
            self._answer.end("stop")
        elif self.stage is Stage.THINKING:
            self.thought_tokens += 1
            self._think(b"" if self.thought_tokens == 1 and data == self._thinking.label else data)
        if not self.is_over and not self._answer.finish_reason and self._is_out_of_tokens():
            self._write(self._detokenizer.flush())
            self._answer.end("length")

    def take_news(self) -> tuple[str, list[TokenLogprob]]:
        """The text and logprobs since the last call."""
        if self._pieces is None:
            return "", []
        text, tokens = "".join(self._pieces[self._pieces_taken :]), self._tokens[self._tokens_taken :]
        self._pieces_taken, self._tokens_taken = len(self._pieces), len(self._tokens)
        return text, [logprob for _, logprob in tokens if logprob]

    def before(self, answer: Choice) -> Choice:
        if self._pieces is None:
            return answer
        logprobs = [logprob for _, logprob in self._tokens if logprob]
        return replace(
            answer,
            reasoning="".join(self._pieces),
            token_ids=[token_id for token_id, _ in self._tokens] + answer.token_ids,
            logprobs=None if answer.logprobs is None else logprobs + answer.logprobs,
        )

    def _decide(self, data: bytes, is_answer: bool) -> None:
        self._tail = (self._tail + data).lstrip()
        is_bound = self._answer.is_bound  # its grammar must see each token at once
        if not is_answer and (self._tokens[0][0] == self._thinking.start_token_id if is_bound else self._is_opened()):
            rest, self._tail = self._tail.removeprefix(_START), b""
            self._open()
            if rest and self.stage is Stage.THINKING:
                self._think(rest)
        elif is_answer or is_bound or not self._may_yet_open():
            self.stage = Stage.OVER
            for token in self._tokens:
                if not self._answer.finish_reason:
                    self._answer.add(*token)

    def _is_opened(self) -> bool:
        return self._tail.startswith(_START)

    def _may_yet_open(self) -> bool:
        has_time = len(self._tokens) < _MOST_OPENING_TOKENS and not self._is_out_of_tokens()
        return has_time and _START.startswith(self._tail)

    def _is_out_of_tokens(self) -> bool:
        return len(self._tokens) >= self._answer.max_tokens

    def _open(self) -> None:
        self.stage, self._pieces = Stage.THINKING, []
        asked, spare = self._asked_budget, self.spare_tokens
        if asked is not None and asked <= spare:
            self._budget = asked
        elif asked is not None or self._answer.is_bound or (self._was_unasked and spare > 0):
            self._budget = max(0, min(spare, self._answer.max_tokens // 2))
        if self._budget == 0:
            self._close_with(self._thinking.closing_ids)

    def _think(self, data: bytes) -> None:
        self._write(self._detokenizer.add(data))
        self._tail = self._tail[-len(_END) :] + data
        if self._detokenizer.stopped:
            self.thought_tokens = max(0, self.thought_tokens - 1)
            rest = self._tail.partition(_END)[2]  # of a token that goes on past the tag
            if self._answer.is_bound:
                self._close_with([] if rest else self._thinking.gap_ids)
            elif rest.strip():
                self._hand_over(rest.lstrip())
            else:
                self.stage = Stage.PAUSING
        elif self.thought_tokens == self._budget:
            self._write(self._detokenizer.flush())
            self._close_with(self._thinking.closing_ids)

    def _close_with(self, token_ids: list[int]) -> None:
        self._dictated = deque(token_ids)
        self.stage = Stage.CLOSING if token_ids else Stage.PAUSING
        if not token_ids and self._answer.is_bound:
            self._hand_over()

    def _hand_over(self, opening: bytes = b"") -> None:
        self.stage = Stage.OVER
        self._answer.begin_after(len(self._tokens), opening)

    def _write(self, text: str) -> None:
        assert self._pieces is not None
        text = self._blank + text if self._pieces else text.lstrip()
        if shown := text.rstrip():
            self._pieces.append(shown)
        self._blank = text[len(shown) :]
