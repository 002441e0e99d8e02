"""Rebuilds a tokenizer from a GGUF file's lists. How it splits text is not in the file, only a name for that."""

import re
from typing import Any, NamedTuple

from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

from promptmill.models.config import Config
from promptmill.models.errors import ModelError, first_line
from promptmill.models.gguf.header import Header

_SPACE = "▁"
_PADDING = re.compile(r"\[PAD[0-9]+\]")  # the converter's filling for rows that have no token
# The file names one end token, where the original may have had several.
_ENDS = {
    *("<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "</s>"),
    *("<eos>", "<end_of_turn>", "<turn|>", "<|tool_response>", "<|eot|>", "<EOT>", "[EOT]", "[EOS]"),
    *("<end_of_utterance>", "<\uff5cend▁of▁sentence\uff5c>"),
}
# The converter makes these control tokens of Gemma 4 ordinary, so that llama.cpp prints them.
_GEMMA4_CONTROLS = re.compile(r'<\|(channel|tool_call|tool_response|"\|)>|<(channel|tool_call|tool_response)\|>')

_CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD, _SPACES = r"[^\r\n\p{L}\p{N}]?", r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_DIGIT, _DIGITS = r"\p{N}", r"\p{N}{1,3}"
_GPT2 = r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


def _by_words(digits: str, letter: str = r"\p{L}") -> str:
    return rf"{_CONTRACTION}|{_LEAD}[{letter}]+|{digits}| ?[^\s{letter}\p{{N}}]+[\r\n]*|{_SPACES}"


def _by_case(digits: str, ending: str = "") -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


class _Splitting(NamedTuple):
    patterns: tuple[str, ...]
    takes_whole_words: bool = False  # a word that is a token needs no merges
    adds_start: bool = False  # unless the file says
    composes: bool = False  # Unicode's NFC, unless the file says


_SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "gpt-2 phi-2 granite-docling": _Splitting((_GPT2,)),
        "smollm starcoder refact": _Splitting((_DIGIT, _GPT2)),
        "llama-bpe llama3 llama-v3 lfm2": _Splitting((_by_words(_DIGITS),), takes_whole_words=True, adds_start=True),
        "smaug-bpe": _Splitting((_by_words(_DIGITS),), takes_whole_words=True),
        "dbrx": _Splitting((_by_words(_DIGITS),)),
        "qwen2 deepseek-r1-qwen": _Splitting((_by_words(_DIGIT),), composes=True),
        "qwen35": _Splitting((_by_words(_DIGIT, r"\p{L}\p{M}"),), composes=True),
        "tekken pixtral": _Splitting((_by_case(_DIGIT),), takes_whole_words=True, adds_start=True),
        "gpt-4o": _Splitting((_by_case(_DIGITS, f"{_CONTRACTION}?"),)),
    }.items()
    for name in names.split()
}


class Tokens:
    def __init__(self, header: Header) -> None:
        self._architecture = header.architecture
        self._keys = header.section("tokenizer.ggml.")
        self._pieces: list[str] = _listed(self._keys, "tokens", str)
        self._types: list[int] = [*_listed(self._keys, "token_type", int, len(self._pieces))]
        for token_id in self._known_ends():  # some files mistype them, and llama.cpp then does the same
            self._types[token_id] = TokenType.CONTROL

    def special_tokens(self) -> dict[str, str]:
        """As tokenizer_config.json names them."""
        keys = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}
        return {f"{name}_token": self._pieces[i] for name, key in keys.items() if (i := self._id(key)) is not None}

    def end_ids(self) -> list[int]:
        named = {token_id for key in ("eos", "eot", "eom") if (token_id := self._id(key)) is not None}
        return sorted({*named, *self._known_ends()})

    def tokenizer(self) -> Tokenizer:
        ids = {piece: i for i, piece in reversed(list(enumerate(self._pieces))) if not self._is_padding(i)}
        advice = "Name the original tokenizer with PROMPTMILL_TOKENIZER"
        kind, splitting = self._keys.fields.get("model"), self._splitting()
        if kind not in ("gpt2", "llama", "gemma4"):
            raise self._keys.error("model", f"is no known kind of tokenizer. {advice}")
        if kind == "gpt2" and splitting is None:
            raise self._keys.error("pre", f"is no known way to split text. {advice}")
        try:
            tokenizer = self._byte_level(ids, splitting) if kind == "gpt2" and splitting else self._sentence_piece(ids)
        except ModelError:
            raise
        except Exception as error:  # the library raises nothing narrower
            raise ModelError(f"{self._keys.origin} has a damaged tokenizer: {first_line(error)}") from None
        added = (TokenType.CONTROL, TokenType.USER_DEFINED, TokenType.UNKNOWN)
        tokenizer.add_tokens([self._added(i) for i, own_type in enumerate(self._types) if own_type in added])
        adds_start = self._keys.flag("add_bos_token", splitting.adds_start if kind == "gpt2" and splitting else True)
        adds_start |= kind == "gemma4"  # it writes nonsense without one, although early files say otherwise
        if adds_start and (start := self._id("bos")) is not None:
            start_token = {"id": "start", "ids": [start], "tokens": [self._pieces[start]]}
            tokenizer.post_processor = processors.TemplateProcessing("start $A", special_tokens=[start_token])
        return tokenizer

    def _known_ends(self) -> list[int]:
        """In Gemma's and Qwen's vocabularies, </s> is only a tag of HTML."""
        has_s_tokens = self.special_tokens().get("bos_token") == "<s>"
        found = ((i, piece) for i, piece in enumerate(self._pieces) if piece in _ENDS)
        return [i for i, piece in found if piece != "</s>" or has_s_tokens or self._is_control(i)]

    def _splitting(self) -> _Splitting | None:
        name = str(self._keys.fields.get("pre"))
        if self._architecture.startswith("granite") and name in ("gpt-2", "refact", "granite-docling"):
            # The converter can misname Granite's. Only that of Granite 4 joins a line break to the stop before it.
            name = "dbrx" if ".Ċ" in self._pieces else "gpt-2"
        return _SPLITTINGS.get(name)

    def _byte_level(self, ids: dict[str, int], splitting: _Splitting) -> Tokenizer:
        tokenizer = Tokenizer(models.BPE(ids, self._listed_merges(), ignore_merges=splitting.takes_whole_words))
        if self._keys.flag("normalizer.nfc", splitting.composes):
            tokenizer.normalizer = normalizers.NFC()
        splits = [pre_tokenizers.Split(Regex(pattern), "isolated") for pattern in splitting.patterns]
        to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([*splits, to_bytes])
        tokenizer.decoder = decoders.ByteLevel()
        return tokenizer

    def _sentence_piece(self, ids: dict[str, int]) -> Tokenizer:
        merges = self._listed_merges() if "merges" in self._keys else self._merges_by_score(ids)
        unknown = self.special_tokens().get("unk_token")
        tokenizer = Tokenizer(models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True))
        adds_space = self._keys.flag("add_space_prefix", True)
        # Mistral's tokenizers add the space only where the text begins, and Llama 2's also after each control token.
        usual = ["first", None] if "[INST]" in ids else [None, "first"]
        scheme = self._keys.one_of("metaspace.prepend_scheme", *usual, "always", "never") if adds_space else "never"
        if scheme is None:
            tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend(_SPACE), normalizers.Replace(" ", _SPACE)])
        else:
            tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE, scheme, split=False)
        steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
        tokenizer.decoder = decoders.Sequence(steps if scheme == "never" else [*steps, decoders.Strip(" ", 1, 0)])
        return tokenizer

    def _listed_merges(self) -> list[tuple[str, str]]:
        return [(left, right) for left, _, right in (m.partition(" ") for m in _listed(self._keys, "merges", str))]

    def _merges_by_score(self, ids: dict[str, int]) -> list[tuple[str, str]]:
        """SentencePiece joins any two neighbours that make a piece: the best piece first, and then the leftmost."""
        scores = _listed(self._keys, "scores", float, len(self._pieces))
        has_scores = len(set(scores)) > 1  # otherwise the pieces are in order
        ranked = [
            (-scores[i] if has_scores else i, -cut, -len(piece), piece[:cut], piece[cut:])
            for piece, i in ids.items()
            if self._types[i] == TokenType.NORMAL
            for cut in range(1, len(piece))
            if piece[:cut] in ids and piece[cut:] in ids
        ]
        return [merge[3:] for merge in sorted(ranked)]

    def _added(self, token_id: int) -> AddedToken:
        piece = self._pieces[token_id]
        takes_spaces = self._architecture == "phi3" and piece not in ("<unk>", "<s>", "<|endoftext|>")
        return AddedToken(piece, special=self._is_control(token_id), normalized=False, rstrip=takes_spaces)

    def _is_control(self, token_id: int) -> bool:
        is_gemma4s = self._architecture == "gemma4" and _GEMMA4_CONTROLS.fullmatch(self._pieces[token_id])
        return bool(is_gemma4s) or self._types[token_id] in (TokenType.CONTROL, TokenType.UNKNOWN)

    def _is_padding(self, token_id: int) -> bool:
        return self._types[token_id] != TokenType.NORMAL and bool(_PADDING.fullmatch(self._pieces[token_id]))

    def _id(self, name: str) -> int | None:
        token_id = self._keys.fields.get(f"{name}_token_id")
        return token_id if type(token_id) is int and 0 <= token_id < len(self._pieces) else None


def _listed(keys: Config, key: str, kind: type, count: int | None = None) -> list[Any]:
    values = keys.fields.get(key)
    if not (isinstance(values, list) and count in (None, len(values)) and all(type(v) is kind for v in values[:1])):
        raise ModelError(f"{keys.origin} lacks a sound list `tokenizer.ggml.{key}`.")
    return values
