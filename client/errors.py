class PromptmillError(Exception):
    """The message is written for the user."""


class BadInput(PromptmillError):
    """The rows, the settings or the place for the output are at fault."""


class NoService(PromptmillError):
    """The service cannot be reached or started, the key is wrong, or the model cannot be loaded."""


class PromptmillWarning(UserWarning):
    """A result lacks some of its cells or rows."""
