"""What is written for each `format`: the usual spellings, which validators and Python's own types all accept."""

_YEAR = "(?:[1-9][0-9]{3}|0[1-9][0-9]{2}|00[1-9][0-9]|000[1-9])"
_FOURTH = "(?:0[48]|[2468][048]|[13579][26])"
_DAY = "(?:(?:0[1-9]|1[0-2])-(?:0[1-9]|1[0-9]|2[0-8])|(?:0[13-9]|1[0-2])-(?:29|30)|(?:0[13578]|1[02])-31)"
_DATE = f"(?:{_YEAR}-{_DAY}|(?:[0-9]{{2}}{_FOURTH}|{_FOURTH}00)-02-29)"
_MINUTE = "(?:[01][0-9]|2[0-3]):[0-5][0-9]"
_TIME = rf"{_MINUTE}:[0-5][0-9](?:\.[0-9]{{1,6}})?(?:Z|[+-]{_MINUTE})"
_N = "[0-9]{1,5}"
_HOURS = f"T(?:{_N}H(?:{_N}M(?:{_N}S)?)?|{_N}M(?:{_N}S)?|{_N}S)"
_DURATION = f"P(?:(?:{_N}Y(?:{_N}M(?:{_N}D)?)?|{_N}M(?:{_N}D)?|{_N}D)(?:{_HOURS})?|{_HOURS}|{_N}W)"

_LABEL = "[a-zA-Z0-9]{1,20}(?:-[a-zA-Z0-9]{1,20}){0,2}"
_TOP_LABEL = "[a-zA-Z]{2,12}"
_DOMAIN = rf"(?:{_LABEL}\.){{1,3}}{_TOP_LABEL}"
_EMAIL = rf"[a-zA-Z0-9_+-]{{1,20}}(?:\.[a-zA-Z0-9_+-]{{1,20}}){{0,2}}@{_DOMAIN}"
_BYTE = "(?:25[0-5]|2[0-4][0-9]|1[0-9]{2}|[1-9]?[0-9])"
_IPV4 = rf"{_BYTE}(?:\.{_BYTE}){{3}}"
_IPV4_NETWORK = rf"{_BYTE}\.(?:0\.0\.0/8|{_BYTE}\.(?:0\.0/16|{_BYTE}\.(?:0/24|{_BYTE}/32)))"
_HEX = "[0-9a-fA-F]"
_GROUP = f"{_HEX}{{1,4}}"
_IPV6 = f"(?:(?:{_GROUP}:){{7}}{_GROUP}|(?:{_GROUP}(?::{_GROUP}){{0,3}})?::(?:{_GROUP}(?::{_GROUP}){{0,2}})?)"
_IPV6_NETWORK = f"(?:{_GROUP}:){{1,2}}:/32|(?:{_GROUP}:){{3}}:/48|(?:{_GROUP}:){{1,4}}:/64|{_IPV6}/128"
_IPV4_INTERFACE = f"{_IPV4}/(?:3[0-2]|[12]?[0-9])"
_IPV6_INTERFACE = f"{_IPV6}/(?:12[0-8]|1[01][0-9]|[1-9]?[0-9])"

_PLAIN = f"(?:[a-zA-Z0-9._~!$&'()*+,;=@-]|%{_HEX}{{2}})"
_QUERY = rf"(?:\?(?:{_PLAIN}|[:/?])*)?(?:#(?:{_PLAIN}|[:/?])*)?"
_PORT = "(?::(?:[1-9][0-9]{0,3}|[1-5][0-9]{4}))?"
_HOST = f"(?:{_DOMAIN}|localhost|{_IPV4}){_PORT}"
_URL = f"https?://{_HOST}(?:/(?:{_PLAIN}|[:/])*)?{_QUERY}"
_REFERENCE = f"{_URL}|/?(?:{_PLAIN}+(?:/{_PLAIN}+)*/?)?{_QUERY}"
_POINTER = "(?:/(?:[^~/]|~[01])*)*"


def _uuid(version: str, variant: str = "[89abAB]") -> str:
    return f"{_HEX}{{8}}-{_HEX}{{4}}-{version}{_HEX}{{3}}-{variant}{_HEX}{{3}}-{_HEX}{{12}}"


def _base64(letter: str) -> str:
    return f"(?:{letter}{{4}})*(?:{letter}[AQgw]==|{letter}{{2}}[AEIMQUYcgkosw048]=)?"


def _base64_of_ascii(letter: str) -> str:
    """Pydantic gives text and bytes the same format. These letters leave the top bit of each byte clear."""
    first, second = "[A-Za-f]", "[A-HQ-Xg-nw-z0-3]"
    third = "[ABEFIJMNQRUVYZcdghklopstwx014589]"
    return f"(?:{first}{second}{third}{letter})*(?:{first}[AQgw]==|{first}{second}[AEIMQUYcgkosw048]=)?"


_SPELLINGS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": f"{_DATE}T{_TIME}",
    "duration": _DURATION,
    **dict.fromkeys(("email", "idn-email"), _EMAIL),
    "name-email": f"[a-zA-Z]+(?: [a-zA-Z]+)* <{_EMAIL}>|{_EMAIL}",
    **dict.fromkeys(("hostname", "idn-hostname"), rf"{_LABEL}(?:\.{_LABEL}){{0,3}}"),
    "ipv4": _IPV4,
    "ipv6": _IPV6,
    "ipvanyaddress": f"{_IPV4}|{_IPV6}",
    "ipv4network": _IPV4_NETWORK,
    "ipv6network": _IPV6_NETWORK,
    "ipvanynetwork": f"{_IPV4_NETWORK}|{_IPV6_NETWORK}",
    "ipv4interface": _IPV4_INTERFACE,
    "ipv6interface": _IPV6_INTERFACE,
    "ipvanyinterface": f"{_IPV4_INTERFACE}|{_IPV6_INTERFACE}",
    **dict.fromkeys(("uri", "iri", "url"), _URL),
    **dict.fromkeys(("uri-reference", "iri-reference"), _REFERENCE),
    "uri-template": r"(?:[a-zA-Z0-9._~:/?#&=-]|\{[a-zA-Z0-9_]+\})*",
    "json-pointer": _POINTER,
    "relative-json-pointer": f"(?:0|[1-9][0-9]{{0,3}})(?:#|{_POINTER})",
    "regex": r"\^?(?:(?:[a-zA-Z0-9 _.,:@/-]|\\[dws.]|\[\^?(?:a-z|A-Z|0-9|_)+\])(?:[*+?]|\{[1-9]\})?)*\$?",
    "uuid": _uuid(_HEX, _HEX),
    **{f"uuid{version}": _uuid(str(version)) for version in range(1, 9)},
    "byte": _base64("[a-zA-Z0-9+/]"),
    "base64": _base64_of_ascii("[a-zA-Z0-9+/]"),
    "base64url": _base64_of_ascii("[a-zA-Z0-9_-]"),
    "binary": r"[\t\n -~]*",  # its length is counted in bytes
    "multi-host-uri": f"(?:postgres(?:ql)?|mongodb|nats)://(?:[a-zA-Z0-9_]+(?::[a-zA-Z0-9_]+)?@)?{_HOST}(?:/[a-zA-Z0-9_-]*)?",
    "fraction": "-?[0-9]{1,9}(?:/[1-9][0-9]{0,8})?",
}
_ANY_URI = f"[a-zA-Z][a-zA-Z0-9+.-]*:(?:{_PLAIN}|[:/])*{_QUERY}"


def spellings(name: str, has_pattern: bool) -> list[str]:
    """A pattern for the format, if it is known. Beside a pattern of the user's, a URI may have any scheme."""
    spelling = _ANY_URI if has_pattern and _SPELLINGS.get(name) == _URL else _SPELLINGS.get(name)
    return [f"^(?:{spelling})$"] if spelling else []
