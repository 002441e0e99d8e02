"""Turns a request's texts into the sequences that an encoder reads. This is done on other threads than the engine's."""

from promptmill.core.encoder_requests import ScoresRequest, VectorsRequest
from promptmill.core.fields import SURROGATE
from promptmill.core.outcomes import RequestError, TextError
from promptmill.models.encoders.encoder import Encoder
from promptmill.models.encoders.tokens import Tokens
from promptmill.models.errors import first_line

_AMPLE_CHARS_PER_TOKEN = 64

Text = str | tuple[str, str]


class Texts:
    """Text `i` is read as `sequences[edges[i] : edges[i + 1]]`: one, or several windows, or none if it failed."""

    def __init__(self, request: VectorsRequest | ScoresRequest, encoder: Encoder) -> None:
        self.sequences: list[Tokens] = []
        self.edges = [0]
        self.tokens: list[int] = []
        self.too_long: list[int] = []
        self.truncated_tokens = 0
        self.errors: dict[int, TextError] = {}
        self._request, self._encoder = request, encoder
        self._prompt = request.input_type if isinstance(request, VectorsRequest) else None

        pairs = request.pairs if isinstance(request, ScoresRequest) else None
        texts: list[Text] = [*zip(request.texts, pairs, strict=True)] if pairs else [*request.texts]
        for index, text in enumerate(texts):
            if error := self._fault(text):
                self.fail(index, error)
        tokenized = self._tokenized({index: text for index, text in enumerate(texts) if index not in self.errors})
        for index in range(len(texts)):
            own = self._fitted(index, tokenized[index]) if index in tokenized else []
            self.sequences += own
            self.edges.append(len(self.sequences))
            self.tokens.append(sum(map(len, own)))

    def fail(self, index: int, error: TextError) -> None:
        if self._request.all_or_nothing:
            raise RequestError(error.message, param=f"texts[{index}]", code=error.code)
        self.errors[index] = error

    def _tokenized(self, texts: dict[int, Text]) -> dict[int, Tokens]:
        """One without a token for unknown characters refuses a text that has any, and all that came with it."""
        try:
            return dict(zip(texts, self._encoder.tokenize([*texts.values()], self._prompt), strict=True))
        except Exception as error:
            if type(error) is not Exception:  # the library raises nothing narrower, so this is not its doing
                raise
            cause = first_line(error)
        if len(texts) != 1:
            return {at: own for index, text in texts.items() for at, own in self._tokenized({index: text}).items()}
        self.fail(next(iter(texts)), TextError("invalid_text", f"The model's tokenizer cannot read the text: {cause}"))
        return {}

    def _fault(self, text: Text) -> TextError | None:
        """Of those that show without tokenizing all of it."""
        parts = {"text": text} if isinstance(text, str) else {"first text": text[0], "second text": text[1]}
        ample_chars = _AMPLE_CHARS_PER_TOKEN * self._encoder.max_tokens
        for name, part in parts.items():
            if not part or part.isspace():
                return TextError("empty_text", f"The {name} is empty.")
            if not part.isascii() and (found := SURROGATE.search(part)):
                message = f"The {name} has a lone surrogate at position {found.start()}, which is not valid text."
                return TextError("invalid_text", message)
            if len(part) > ample_chars and self._request.too_long == "refuse":
                (opening,) = self._encoder.tokenize([part[:ample_chars]], self._prompt)
                if len(opening) > 2 * self._encoder.max_tokens:  # the cut may have changed its last tokens
                    return self._too_long(f"The {name} has about {len(opening) * len(part) // ample_chars:,}")
        return None

    def _fitted(self, index: int, tokens: Tokens) -> list[Tokens]:
        if not (length := len(tokens)):  # the model puts no special tokens around it
            self.fail(index, TextError("empty_text", "The text has no character that the model reads."))
            return []
        if length <= self._encoder.max_tokens:
            return [tokens]
        if self._request.too_long == "refuse":
            is_pair = isinstance(self._request, ScoresRequest) and self._request.pairs
            self.fail(index, self._too_long(f"The {'pair' if is_pair else 'text'} has {len(tokens):,}"))
            return []
        is_split = self._request.too_long == "windows"
        try:
            sequences = self._encoder.windows(tokens) if is_split else [self._encoder.truncated(tokens)]
        except ValueError as error:  # the model's own prompt fills its context
            self.fail(index, TextError("context_length_exceeded", str(error)))
            return []
        self.too_long.append(index)
        self.truncated_tokens += 0 if is_split else length - len(sequences[0])
        return sequences

    def _too_long(self, count: str) -> TextError:
        return TextError(
            "context_length_exceeded", f"{count} tokens, and the model reads {self._encoder.max_tokens:,}."
        )
