"""`make test-clients`: starts a service, and runs libraries.py against it with the libraries' own Python.

python -m tests.clients.run PYTHON [pytest's arguments]
"""

import os
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from huggingface_hub import snapshot_download

from promptmill.core.encoder_requests import DEFAULT_ENCODER
from tests.harness.service import Service

MODEL = "ibm-granite/granite-4.0-350m"
NOTHING_LEAVES = {
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OTEL_SDK_DISABLED": "true",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",  # or it reads .env
    "HF_HUB_OFFLINE": "1",
}


def main(python, *arguments):
    snapshot_download(MODEL, allow_patterns="*.safetensors")  # on a slow line, that outlasts the wait for a worker
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Service(Path(folder), model=MODEL, encoders=[DEFAULT_ENCODER])) as service,
    ):
        ours = {
            "OPENAI_BASE_URL": f"{service.url}/v1",
            "OPENAI_API_KEY": "none",
            "MODEL": MODEL,
            "ENCODER": DEFAULT_ENCODER,
        }
        # Nothing else is passed on, such as a developer's keys or proxy.
        environment = {"PATH": os.environ["PATH"], "HOME": folder, **NOTHING_LEAVES, **ours}
        command = [python, "-m", "pytest", "--noconftest", str(Path(__file__).with_name("libraries.py")), *arguments]
        status = subprocess.run(command, env=environment).returncode
        assert "Traceback" not in service.log, service.log
        return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
