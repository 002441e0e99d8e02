"""A workbook's numbers as its cells show them."""

import re
from itertools import zip_longest

_TOKEN = re.compile(r'"([^"]*)"|\\(.)|\[\$([^\]-]*)[^\]]*\]|\[[^\]]*\]|[_*].|(.)', re.DOTALL)
_CONDITION = re.compile(r"\[<=(\d+)\]")  # as in the format for telephone numbers
_PLAIN = re.compile(r"(#,#*)?[0#]+(\.[0#]+)?")


def shown_number(number: float, number_format: str) -> str:
    """With the format's zeros and text, as in 007, 3.50 and (555) 010-9999. A digit is never rounded away."""
    if number_format.endswith("%"):
        return f"{number * 100:.15g}%"
    plain = str(number) if isinstance(number, int) else f"{number:.15g}"
    if number_format == "General" or len(number_format) > 255 or "e" in plain:
        return plain
    section, *others = number_format.split(";")
    sign = "-" * (number < 0)
    if bound := _CONDITION.search(section):
        section = others[0] if others and number > int(bound[1]) else section
    tokens = [(match[4] or "", "".join(filter(None, match.groups()))) for match in _TOKEN.finditer(section)]
    places = [index for index, (code, _) in enumerate(tokens) if code in ("0", "#")]
    if not places or any(code.isalpha() or code in ("?", "/", "%", "@") for code, _ in tokens):
        return plain
    before, mask, after = tokens[: places[0]], tokens[places[0] : places[-1] + 1], tokens[places[-1] + 1 :]
    prefix, suffix = ("".join(text for _, text in part) for part in (before, after))
    codes = "".join(code or "'" for code, _ in mask)
    if prefix.endswith(".") or suffix.startswith(",") or ("," in codes and not (prefix + suffix).strip()):
        return plain  # scaled, or only grouped, which would keep a setting's cell from being read as a number
    digits = _decimal(plain.lstrip("-"), codes) if _PLAIN.fullmatch(codes) else _masked(plain.lstrip("-"), mask)
    return plain if digits is None else f"{sign}{prefix}{digits}{suffix}".strip()


def _decimal(digits: str, codes: str) -> str | None:
    (whole, _, fraction), (whole_codes, _, fraction_codes) = digits.partition("."), codes.partition(".")
    if len(fraction) > len(fraction_codes):
        return None
    whole = f"{int(whole):,}" if "," in whole_codes else whole.zfill(whole_codes.count("0"))
    return f"{whole}.{fraction.ljust(fraction_codes.count('0'), '0')}".removesuffix(".")


def _masked(digits: str, mask: list[tuple[str, str]]) -> str | None:
    """Digits fill the places from the right, and the first place takes what is left."""
    if not digits.isdigit() or any(code in (".", ",") for code, _ in mask):
        return None
    texts = [text for _, text in mask]
    places = [index for index, (code, _) in enumerate(mask) if code in ("0", "#")]
    for place, digit in zip_longest(reversed(places), reversed(digits[-len(places) :])):
        texts[place] = digit or texts[place].strip("#")
    return digits[: -len(places)] + "".join(texts)
