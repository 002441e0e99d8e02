"""The libraries whose upgrade can change a worker's answers."""

import sys
from importlib.metadata import version


def deciding_libraries(precision: str) -> dict[str, str]:
    """Their versions, by name. Ask once the model is loaded, since only some models import transformers."""
    names = ["tokenizers", "jinja2", "llguidance", "jsonschema-rs"]
    names += ["torch"] if precision == "fp32" else []
    names += ["transformers"] if "transformers" in sys.modules else []
    return {name: version(name) for name in names}
