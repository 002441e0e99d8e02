"""Messages from below name a field as HTTP has it and a setting by its variable. On a command line both are flags."""

import re

from promptmill.core.settings import Settings

_FLAGGED = {*Settings.model_fields, "cpus", "layers", "head", "server"}
_OTHER_NAMES = {"response_format": "schema"}
_FIELD = re.compile(r"`(?:dataset|export|score|verify)\.(\w+)[^`\s]*`")
# In brackets, or before a colon, a message means the variable itself: a remote service's, or one with a bad value.
_VARIABLE = re.compile(r"(?<!\()\bPROMPTMILL_([A-Z_]+)\b(?![:)=])")


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def worded(message: str) -> str:
    def as_flag(variable: re.Match[str]) -> str:
        name = variable[1].lower()
        return flag(name) if name in _FLAGGED and flag(name) not in message.split() else variable[0]

    return _FIELD.sub(lambda field: flag(_OTHER_NAMES.get(field[1], field[1])), _VARIABLE.sub(as_flag, message))
