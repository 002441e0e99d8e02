"""Loading from a hub, with a small stand-in for one on loopback."""

import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest

from tests.models.running import FIXTURES

COMMIT = "c0" * 20
REPOSITORIES = {
    "models/lab/codva": {
        "run/sft_step_200.pt": FIXTURES / "codva2/sft_step_200.pt",
        "run/sft_step_1000.pt": FIXTURES / "codva2/sft_step_1000.pt",
    },
    "datasets/Bc-AI/MiniCoder-Instruction-dataset": {
        "codva2_sft_tokenizer.json": FIXTURES / "codva2/tokenizer.json",
        "train.jsonl": FIXTURES / "codva2/expected.json",
    },
}


def routes():
    for repository, files in REPOSITORIES.items():
        contents = {name: path.read_bytes() for name, path in files.items()}
        info = {"id": repository.partition("/")[2], "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        tree = [
            {"type": "file", "path": name, "size": len(data), "oid": hashlib.sha1(data).hexdigest()}
            for name, data in contents.items()
        ]
        for path, reply in {"": info, "/revision/main": info, f"/tree/{COMMIT}": tree}.items():
            yield f"/api/{repository}{path}", json.dumps(reply).encode()
        for name, data in contents.items():
            yield f"/{repository.removeprefix('models/')}/resolve/{COMMIT}/{name}", data


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = unquote(urlsplit(self.path).path)
        body = self.server.routes.get(path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        self.server.asked.append(unquote(self.path))


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.routes, server.asked = dict(routes()), []
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_codva2_fetches_its_newest_step_and_its_tokenizer_once(hub, tmp_path):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    variables |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "NO_PROXY": "*"}
    command = [sys.executable, "-m", "promptmill.cli.main", "score", "-", "--model", "lab/codva", "--threads", "1"]

    def score():
        return subprocess.check_output(command, input="Some text to score.", env=variables, text=True)

    first = score()
    assert "perplexity" in first
    fetched = {path.rpartition("/")[2] for path in hub.asked if "/resolve/" in path}
    assert fetched == {"sft_step_1000.pt", "codva2_sft_tokenizer.json"}
    hub.asked.clear()
    assert score() == first
    assert hub.asked == []
