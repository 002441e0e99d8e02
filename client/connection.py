"""The HTTP client of a service, whether that runs elsewhere or is this process's private one."""

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote

import httpx
from httpx_sse import EventSource, ServerSentEvent, SSEError

from promptmill.client.errors import BadInput, NoService, PromptmillError
from promptmill.client.reporting import Reporter
from promptmill.core.records import ENDED_STATUSES

if TYPE_CHECKING:
    from promptmill.launcher.local_service import LocalService

Object = dict[str, Any]

OUTAGE_PATIENCE_S = 120
_SILENT_RETRIES_S = 3
_RETRY_PAUSE_S = 0.5
_CANCEL_WAIT_S = 10
_SPLIT_PASSWORD = re.compile(r"(\w+://)?+[^/?#:]*:[^/?#]*[/?#].*@")
_TEMPORARY = (429, 502, 503, 504)


class Client:
    """Once the service has answered, the client waits out a restart. Every request it makes is safe to repeat."""

    def __init__(
        self, url: str, api_key: str | None, reporter: Reporter | None = None, private: "LocalService | None" = None
    ) -> None:
        self.reporter = reporter or Reporter()
        api_key = (api_key or "").partition(",")[0].strip()  # a service's own variable may list several
        self._private = private
        self.is_private = self._was_reached = private is not None
        try:
            given = httpx.URL((url if "://" in url else f"http://{url}").rstrip("/").removesuffix("/v1"))
            base_url = given.copy_with(userinfo=b"")  # messages and responses show it
            # Such a port would wrap round, and such a password be taken for a port and a path.
            if not (url and base_url.host) or (base_url.port or 0) >= 2**16 or _SPLIT_PASSWORD.match(url):
                raise httpx.InvalidURL(url)
            headers = httpx.Headers({"Authorization": f"Bearer {api_key}"} if api_key else {})
        except (httpx.InvalidURL, UnicodeError):
            raise BadInput(
                "PROMPTMILL_SERVER must be a URL like http://127.0.0.1:8000, with any password percent-encoded, "
                "and the key ASCII."
            ) from None
        self.url = str(base_url)
        self._http = httpx.Client(
            base_url=base_url,
            auth=(given.username, given.password) if given.userinfo else None,
            headers=headers,
            timeout=httpx.Timeout(None, connect=10),  # a large export is silent while it is being written
            trust_env=base_url.host not in ("127.0.0.1", "localhost", "::1"),  # no proxy for loopback
            verify=base_url.scheme == "https",  # loading the certificates is slow
        )

    def close(self) -> None:
        self._http.close()

    def is_starting(self) -> bool:
        """Whether a private service is still loading its model. Raises if it has failed for good."""
        if self._private:
            self._private.check()
        return self._private is not None and not self._private.ready

    def serve(self, models: Iterable[str]) -> None:
        """A private service starts workers for these. Any other has only the models that its operator has named."""
        if self._private:
            self._private.serve(models)

    def trouble(self) -> str | None:
        """What keeps a private service's workers from going on."""
        return self._private.trouble() if self._private else None

    def get(self, path: str, **query: Any) -> Object:
        return self._json("GET", path, params=query, timeout=60 + query["wait"] if "wait" in query else None)

    def post(self, path: str, body: Object | None = None, *, key: str | None = None) -> Object:
        # As ASCII, so that an argument with bytes that are not text reaches the service, which names the field.
        headers = {"Content-Type": "application/json"} | ({"Idempotency-Key": key} if key else {})
        return self._json("POST", path, content=json.dumps(body) if body else None, headers=headers)

    def delete(self, path: str) -> Object:
        return self._json("DELETE", path)

    def give_up(self, path: str) -> None:
        """Cancels a batch if it can, and waits for its end, by which its finished cells are in the cache."""
        with suppress(PromptmillError):
            self.post(f"{path}/cancel")
            self.get(path, wait=_CANCEL_WAIT_S)

    def upload(self, path: Path, filename: str, key: str) -> Object:
        with path.open("rb") as stream:
            form = {"files": {"file": (filename, stream)}, "data": {"purpose": "batch"}}
            return self._json("POST", "/v1/files", headers={"Idempotency-Key": key}, **form)

    def download(self, path: str, sink: IO[bytes], **query: Any) -> None:
        with closing(self._send("GET", path, stream=True, params=query)) as response:
            try:
                sink.writelines(response.iter_bytes())
            except httpx.TransportError as error:
                raise NoService(f"The download from {self.url} broke off ({error}). Run the command again.") from None

    def events(self, path: str) -> Iterator[tuple[str, Object]]:
        """Server-sent events up to `done`, reconnecting where the stream broke off."""
        headers: dict[str, str] = {}
        while True:
            with closing(self._send("GET", path, stream=True, headers=headers, timeout=60)) as response:
                for event in _parse_events(response):
                    headers |= {"Last-Event-ID": event.id} if event.id else {}
                    yield event.event, event.json()
                    if event.event == "done":
                        return
            time.sleep(_RETRY_PAUSE_S)

    def ended_rows(self, path: str, every_s: float) -> Iterator[tuple[Object, list[Object]]]:
        """The batch, and rows that have ended since the last time, until there can be no more."""
        cursor: Object = {}
        while True:
            # The status is read first, so that no row can end unseen after the last page.
            batch, has_more = self.get(path, wait=every_s), True
            while has_more:
                page = self.get(f"{path}/rows", **cursor)
                cursor, has_more = {"after": page["next_after"]}, page["has_more"]
                yield batch, page["data"]
            if batch["status"] in ENDED_STATUSES:
                return

    def _json(self, method: str, path: str, **options: Any) -> Object:
        response = self._send(method, path, **options)
        try:
            return dict(response.json())
        except (ValueError, TypeError):
            raise NoService(f"{self.url} does not answer like a Promptmill service; check its URL.") from None

    def _send(self, method: str, path: str, *, stream: bool = False, **options: Any) -> httpx.Response:
        options = {name: value for name, value in options.items() if value is not None}
        deadline = None
        while True:
            if self._private:
                self._private.check()
            try:
                response = self._http.send(self._http.build_request(method, path, **options), stream=stream)
                self._was_reached = True
                if response.is_success:
                    return response
                trouble = _error_message(response)
                if response.status_code not in _TEMPORARY:
                    raise _refusal(response.status_code, trouble, self.url)
            except httpx.TransportError as error:
                trouble = f"Cannot reach {self.url} ({error}). Start `promptmill serve`, or set PROMPTMILL_SERVER."
            deadline = deadline or time.monotonic() + OUTAGE_PATIENCE_S
            if not self._was_reached or time.monotonic() > deadline:
                raise NoService(trouble)
            if time.monotonic() > deadline - OUTAGE_PATIENCE_S + _SILENT_RETRIES_S:
                self.reporter.note(f"{trouble} Waiting for up to {OUTAGE_PATIENCE_S} s.")
            time.sleep(_RETRY_PAUSE_S)


def batch_path(batch_id: str) -> str:
    return f"/v1/batches/{quote(batch_id, safe='', errors='replace')}"


def job_path(job_id: str) -> str:
    if not job_id.startswith("job_"):
        raise BadInput(f"{job_id!r} is not an ID. `promptmill submit` prints one, which begins with job_ or batch_.")
    return f"/v1/jobs/{quote(job_id, safe='', errors='replace')}"


def is_batch(object_id: str) -> bool:
    return object_id.startswith("batch_")


def path_of(object_id: str) -> str:
    return batch_path(object_id) if is_batch(object_id) else job_path(object_id)


def _error_message(response: httpx.Response) -> str:
    try:
        return str(json.loads(response.read())["error"]["message"])
    except (ValueError, KeyError, TypeError):
        return f"{response.url} answered {response.status_code}, and not like a Promptmill service; check its URL."


def _refusal(status: int, message: str, url: str) -> Exception:
    if status == 401:
        return NoService(f"{url} needs a valid key: set PROMPTMILL_API_KEY.")
    return BadInput(message) if 400 <= status < 500 and status != 403 else NoService(message)


def _parse_events(response: httpx.Response) -> Iterator[ServerSentEvent]:
    """Up to where the stream breaks off."""
    try:
        yield from (event for event in EventSource(response).iter_sse() if event.data)
    except SSEError:
        raise NoService(f"{response.url} does not answer like a Promptmill service; check its URL.") from None
    except httpx.TransportError:
        return
