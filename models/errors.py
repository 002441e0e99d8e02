from pathlib import Path


class ModelError(Exception):
    """A model cannot be found, read or run. The message is one line, written for the user."""


def not_floats(tensor: str, path: Path, dtype: object) -> ModelError:
    return ModelError(f"The tensor {tensor} in {path} is {dtype}. Only unquantised weights can be loaded.")


def first_line(error: BaseException) -> str:
    """Libraries' messages run to paragraphs."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
