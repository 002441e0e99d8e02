class PipelineBroken(Exception):
    """A stage died, hung or cannot be reached. The message is one line, written for the user."""
