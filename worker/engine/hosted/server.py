"""One HTTP exchange with a provider.

It uses httpx and not OpenAI's SDK, which sends what the OPENAI_* variables hold to any server that it is pointed at.
"""

import asyncio
import json
from contextlib import suppress
from typing import Any

import httpx

from promptmill.core.providers import Provider
from promptmill.core.records import Json
from promptmill.worker.engine.hosted.faults import Mishap, Silence, Unreachable, fault_of

MOST_REPLY_BYTES = 128 * 2**20
_CONNECT_S = 10


class Server:
    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self._headers = {"Authorization": f"Bearer {key}"} if (key := provider.key()) else {}
        self._tls = provider.url.lower().startswith("https") and httpx.create_ssl_context()
        self._idle: list[httpx.AsyncClient] = []  # with a connection each: a shared pool scans all for every request

    async def ask(self, route: str, body: Json | None, timeout_s: float) -> Json:
        """Without a body it is a GET. Raises one of the faults."""
        name = self.provider.name
        client = self._idle.pop() if self._idle else self._new_client()
        try:
            async with asyncio.timeout(timeout_s):
                response, content = await self._exchange(client, route, body)
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            raise Unreachable(f"{name} cannot be reached ({str(error) or 'no answer'})") from None
        except TimeoutError:
            raise Silence(f"{name} gave no answer in {timeout_s:.0f} s") from None
        except httpx.HTTPError as error:  # its text may quote what was sent or received
            raise Mishap(f"the connection to {name} broke ({type(error).__name__})") from None
        finally:
            self._idle.append(client)
        reply: Any = None
        with suppress(ValueError, RecursionError):
            reply = json.loads(content)
        if not response.is_success or (isinstance(reply, dict) and reply.get("error")):
            raise fault_of(self.provider, response.status_code, response.headers, reply)
        if not isinstance(reply, dict):
            raise Mishap(f"{name} answered with something other than a JSON object")
        return reply

    async def close(self) -> None:
        while self._idle:
            await self._idle.pop().aclose()

    def _new_client(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            headers=self._headers,
            verify=self._tls,
            timeout=httpx.Timeout(None, connect=_CONNECT_S),
            follow_redirects=False,
            trust_env=False,  # no proxy variable or .netrc
        )

    async def _exchange(self, client: httpx.AsyncClient, route: str, body: Json | None) -> tuple[httpx.Response, bytes]:
        content = bytearray()
        async with client.stream("POST" if body else "GET", self.provider.url + route, json=body) as response:
            async for piece in response.aiter_bytes():
                content += piece
                if len(content) > MOST_REPLY_BYTES:
                    raise Mishap(f"{self.provider.name} answered with over {MOST_REPLY_BYTES >> 20} MiB")
        return response, bytes(content)
