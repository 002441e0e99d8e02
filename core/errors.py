class SetupError(Exception):
    """The service cannot start as it is set up. The message is one line, written for the user."""
