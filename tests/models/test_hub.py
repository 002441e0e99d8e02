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

from tests.harness.paths import ROOT
from tests.models.running import FIXTURES
from tests.tiny_models import write_tiny_llama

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


def routes(repositories=REPOSITORIES, commit=COMMIT, claimed_bytes=None):
    for repository, files in repositories.items():
        contents = {name: path.read_bytes() for name, path in files.items()}
        info = {"id": repository.partition("/")[2], "sha": commit, "siblings": [{"rfilename": name} for name in files]}
        tree = [
            {
                "type": "file",
                "path": name,
                "size": (claimed_bytes or {}).get(name, len(data)),
                "oid": hashlib.sha1(data).hexdigest(),
            }
            for name, data in contents.items()
        ]
        for path, reply in {"": info, "/revision/main": info, f"/tree/{commit}": tree}.items():
            yield f"/api/{repository}{path}", json.dumps(reply).encode()
        for name, data in contents.items():
            yield f"/{repository.removeprefix('models/')}/resolve/{commit}/{name}", data
            yield f"/{repository.removeprefix('models/')}/resolve/main/{name}", data


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        path = unquote(urlsplit(self.path).path)
        body = self.server.routes.get(path, b"")
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("X-Repo-Commit", self.server.commit)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        self.server.asked.append(unquote(self.path))


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.routes, server.asked, server.commit = dict(routes()), [], COMMIT
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


@pytest.fixture
def variables(hub, tmp_path):
    others = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    return others | {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "NO_PROXY": "*"}


@pytest.fixture
def tiny_repository(tmp_path):
    return {"models/lab/tiny": {path.name: path for path in write_tiny_llama(tmp_path / "tiny").iterdir()}}


def test_codva2_fetches_its_newest_step_and_its_tokenizer_once(hub, variables):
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


@pytest.mark.parametrize("is_whole", [True, False])
def test_a_cache_that_was_filled_file_by_file_keeps_its_commit(hub, variables, tiny_repository, is_whole):
    hub.routes = dict(routes(tiny_repository))
    files = list(tiny_repository["models/lab/tiny"]) if is_whole else ["config.json"]
    script = f"""
import huggingface_hub
from tests.worker.engine.driving import engine_for
for file in {files}: huggingface_hub.hf_hub_download("lab/tiny", file)
print(flush=True), input()
info = engine_for("lab/tiny").info
print(info.commit, *info.notices)
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=variables, cwd=ROOT, text=True, **pipes) as process:
        process.stdout.readline()
        hub.routes |= dict(routes(tiny_repository, commit="d1" * 20))
        hub.asked.clear()
        commit, _, notices = process.communicate("\n")[0].strip().partition(" ")
    assert commit == COMMIT
    assert (hub.asked == []) == is_whole == ("no generation_config.json" in notices)


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_mirror_that_names_a_commit_it_cannot_list_gives_the_one_it_serves(
    hub, variables, tiny_repository, tmp_path, has_begun
):
    if has_begun:  # as after transformers has loaded the tokenizer
        (tmp_path / "hub/models--lab--tiny/snapshots" / ("d1" * 20)).mkdir(parents=True)
        (tmp_path / "hub/models--lab--tiny/refs").mkdir()
        (tmp_path / "hub/models--lab--tiny/refs/main").write_text("d1" * 20)
    hub.routes = dict(routes(tiny_repository))
    hub.routes["/api/models/lab/tiny/revision/main"] = json.dumps({"id": "lab/tiny", "sha": "d1" * 20}).encode()
    script = "from tests.worker.engine.driving import engine_for; print(engine_for('lab/tiny').info.commit)"
    for _ in range(2):
        hub.asked.clear()
        done = subprocess.run([sys.executable, "-c", script], env=variables, cwd=ROOT, text=True, capture_output=True)
        assert done.stdout.strip() == COMMIT and "Fetching" not in done.stderr
    assert hub.asked == []


def test_a_run_says_what_the_model_needs_and_refuses_one_that_cannot_fit(hub, variables, tiny_repository, tmp_path):
    script = """
import contextlib, sys
from promptmill.client.providing import provide_model
from promptmill.client.reporting import Reporter
from promptmill.core.settings import Settings
progress = lambda: (print("display"), contextlib.nullcontext(lambda done, total, text: print(text)))[1]
for _ in range(2):
    provide_model(Settings(model="lab/tiny", cache_dir=sys.argv[1]), Reporter(print, print, progress))
"""
    hub.routes = dict(routes(tiny_repository))
    first, display, *steps = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path], env=variables, text=True
    ).splitlines()
    assert first.startswith("Preparing lab/tiny in int8. Disk: 386 kB to download, and about 97 kB for packed weights.")
    assert display == "display"
    assert any(step.startswith("fetching the model: 100% of") for step in steps)
    assert {step.split()[0] for step in steps} == {"fetching", "packing"}

    hub.routes, hub.asked = dict(routes(tiny_repository, claimed_bytes={"model.safetensors": 10**15})), []
    command = [sys.executable, "-m", "promptmill.cli.main", "run", "-", "-o", "out.jsonl", "--model", "lab/tiny"]
    variables |= {"HF_HOME": str(tmp_path / "empty"), "PROMPTMILL_CACHE_DIR": str(tmp_path / "empty")}
    ended = subprocess.run(command, input="Hello", env=variables, cwd=tmp_path, text=True, capture_output=True)
    assert ended.returncode == 3
    assert "lab/tiny needs 1,000,000.0 GB of disk" in ended.stderr
    assert not any("safetensors" in path for path in hub.asked)
