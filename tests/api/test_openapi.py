"""/openapi.json against the service itself, with requests that schemathesis makes up from it."""

import os
import subprocess
import sys

from tests.api.helpers import SHORT, batch_file, run_batch, upload

EXAMPLES_PER_ROUTE = os.environ.get("SCHEMATHESIS_EXAMPLES", "8")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_made_up_requests_never_cause_a_500_and_replies_fit_the_schema(start_service, tmp_path):
    service = start_service(max_n=4)
    existing = {
        "job_id": service.generate(**SHORT)["id"],
        "batch_id": run_batch(service, batch_file([SHORT, {}]))["id"],
        "file_id": upload(service, b"prompt\nHello\n", "prompts.csv").json()["id"],
        "query.wait": 0,
    }
    (tmp_path / "schemathesis.toml").write_text(
        "[parameters]\n" + "".join(f'"{name}" = {value!r}\n' for name, value in existing.items())
    )
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{service.url}/openapi.json", "--checks", CHECKS]
    command += ["--phases", "fuzzing", "--max-examples", EXAMPLES_PER_ROUTE, "--seed", "1", "--no-shrink"]
    command += ["--suppress-health-check", "all", "--generation-database", "none"]
    result = subprocess.run([*command, "--exclude-method", "DELETE"], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "Traceback" not in service.log
