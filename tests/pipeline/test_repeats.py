"""What `distinct` and a target count as a repeat."""

import pytest

from promptmill.pipeline.repeats import Repeats

DIFFERENT = [
    *[("What is 2³?", "What is 23?"), ("Is a != b true?", "Is a = b true?"), ("x²", "x₂"), ("1½", "11/2"), ("ℝ", "R")],
    *[("What is 5!?", "What is 5?"), ("n! ways", "n ways"), ("f'(x)", "f(x)"), (".5", "5"), ("5'", '5"'), ("-5", "5")],
    *[("we're", "were"), ("a.b", "a b"), ("!done", "done"), ("x := 1", "x = 1"), ('x = "a"', "x = a"), ("1..5", "1 5")],
    *[("?", "!"), (":)", ";)"), ("C++", "C"), ("Maße", "Masse"), ("si", "sí"), ("a ? b : c", "a b c")],
    *[("if a:\n  b\n  c", "if a:\n  b\nc"), (["a b"], ["a", "b"]), (None, "null"), (2**53, 2**53 + 1)],
]
ALIKE = [
    *[
        ("Hello, world!", "hello  world"),
        ("Café…", "cafe\u0301"),
        ("ＡＢＣ １２", "abc 12"),
        ("it’s ﬁne", "It's fine."),
    ],
    *[
        ("“Why not?”", "Why not"),
        ("2+2", "2 + 2"),
        ("你好，世界。", "你好 世界"),
        ("Bonjour !", "bonjour"),
        ("a\nb", "a b"),
    ],
    *[(7, "7"), (True, "TRUE"), (None, " "), ({"a": "X.", "b": 1}, {"b": 1, "a": "x"})],
]


@pytest.mark.parametrize("similarity", [None, 0.9])
def test_only_what_cannot_change_the_meaning_is_ignored(similarity):
    def is_repeat(first, second):
        repeats = Repeats(similarity)
        return repeats.reason(first) or repeats.reason(second)

    # To a near-duplicate search, the items of a list are one text.
    assert [pair for pair in DIFFERENT if is_repeat(*pair)] == ([(["a b"], ["a", "b"])] if similarity else [])
    assert [pair for pair in ALIKE if not is_repeat(*pair)] == []
