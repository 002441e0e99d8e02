"""An OpenAI-compatible server on loopback, which misbehaves as it is told."""

import json
import math
import socket
import threading
import time
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

KEY = "sk-mock-0123456789abcdef"
DROP, STALL = object(), object()


class Raw(NamedTuple):
    status: int
    body: object = b""
    headers: dict = {}  # noqa: RUF012


class Seen(NamedTuple):
    at: float
    path: str
    body: dict
    headers: dict


def error(status, message, headers=None, **fields):
    return Raw(status, {"error": {"message": message, **fields}}, headers or {})


def completion(text, tokens=None, finish_reason="stop", **message):
    """`tokens` has, for each token, the probabilities of its rivals, with its own first."""
    rivals = [[{"token": token, "logprob": math.log(p)} for token, p in own.items()] for own in tokens or ()]
    logprobs = {"content": [own[0] | {"top_logprobs": own} for own in rivals]} if tokens else None
    message = {"role": "assistant", "content": text, **message}
    choice = {"index": 0, "message": message, "finish_reason": finish_reason, "logprobs": logprobs}
    return {"choices": [choice], "usage": {"prompt_tokens": 10, "completion_tokens": 3}}


def prompt_of(body):
    return body["messages"][-1]["content"]


def usual(body):
    """Text is echoed in capitals, and a decision is yes if the prompt has "good" in it."""
    if "input" in body:
        data = [{"index": i, "embedding": [len(text), text.count("a"), 1]} for i, text in enumerate(body["input"])]
        return {"data": data[::-1], "usage": {"prompt_tokens": 2 * len(data)}}
    if body.get("top_logprobs") == 20:
        first, second = ("Yes", "No") if "good" in prompt_of(body) else ("No", "Yes")
        return completion(first, [{first: 0.75, second: 0.25}])
    return completion(prompt_of(body).upper())


class Bucket:
    """A quota of `rate` requests a second, of which `burst` can be saved up."""

    def __init__(self, rate, burst):
        self.rate, self._burst, self._left, self._at = rate, burst, burst, None

    def takes(self, now):
        self._left = min(self._burst, self._left + self.rate * (now - (now if self._at is None else self._at)))
        self._at, is_taken = now, self._left >= 1
        self._left -= is_taken
        return is_taken


class MockProvider(ThreadingHTTPServer):
    """`answer` takes a request's body, and returns a reply's, or a `Raw`, DROP or STALL."""

    request_queue_size = 512

    def __init__(self, answer=usual, *, key=KEY, models=("m",), latency_s=0, quota=None, retry_after=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.answer, self.key, self.models, self.latency_s = answer, key, models, latency_s
        self.quota, self.retry_after = quota, retry_after
        self.url = f"http://127.0.0.1:{self.server_port}/v1"
        self.seen, self.accepted, self.connections = [], [], 0
        self._lock, self.closed = threading.Lock(), threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *exception):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def verify_request(self, request, address):
        self.connections += 1
        return True

    def handle_error(self, request, address):
        """Its clients are killed on purpose."""

    def reply_to(self, path, body, headers):
        with self._lock:
            seen = Seen(time.monotonic(), path, body, headers)
            self.seen += [seen] * bool(body)
            if not path.startswith("/v1/"):
                return Raw(404, b"<html>Not found</html>")
            if self.key and headers.get("Authorization") != f"Bearer {self.key}":
                return error(401, f"Incorrect API key provided: {headers.get('Authorization')}", code="invalid_api_key")
            if not body:
                return {"data": [{"id": name} for name in self.models]}
            if body.get("model", self.models[0]) not in self.models:
                return error(404, f"The model `{body['model']}` does not exist.", code="model_not_found")
            if not (body.get("messages") or body.get("input")):
                return error(400, "There is no input.")
            if self.quota and not self.quota.takes(seen.at):
                return error(429, "Rate limit reached.", {"Retry-After": self.retry_after} if self.retry_after else {})
            self.accepted.append(seen)
        time.sleep(self.latency_s)
        return self.answer(body)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.reply_to(self.path, json.loads(content or "null"), dict(self.headers))
        if reply is STALL:
            self.server.closed.wait()
        if reply is DROP or reply is STALL:
            self.close_connection = True
            with suppress(OSError):
                self.connection.shutdown(socket.SHUT_RDWR)
            return
        status, body, headers = reply if isinstance(reply, Raw) else Raw(200, reply)
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST

    def log_message(self, *arguments):
        pass
