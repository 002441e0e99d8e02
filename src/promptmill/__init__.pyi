from promptmill.client.errors import BadInput, NoService, PromptmillError, PromptmillWarning
from promptmill.client.python.mill import Mill, connect, start

__all__ = ["BadInput", "Mill", "NoService", "PromptmillError", "PromptmillWarning", "connect", "start"]
