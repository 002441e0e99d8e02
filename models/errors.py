class ModelError(Exception):
    """A model cannot be found, read or run. The message is one line, written for the user."""
