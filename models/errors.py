class ModelError(Exception):
    """A model cannot be found, read or run. The message is one line, written for the user."""


def first_line(error: BaseException) -> str:
    """Libraries' messages run to paragraphs."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
