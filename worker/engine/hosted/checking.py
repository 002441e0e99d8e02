"""Finds a wrong URL, key or model before any work, with requests that cost nothing."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

from promptmill.core.errors import SetupError
from promptmill.core.providers import Provider
from promptmill.core.records import Json
from promptmill.core.validation import printable, suggestion
from promptmill.worker.engine.hosted.faults import Barred, Busy, Mishap, Refusal, Unreachable, WrongKey
from promptmill.worker.engine.hosted.server import Server

_TIMEOUT_S = 10


def check_provider(provider: Provider, model: str | None) -> None:
    """Raises SetupError. What is merely doubtful is left to the first job."""
    with ThreadPoolExecutor(1) as thread:  # a notebook's own thread has an event loop already
        thread.submit(asyncio.run, _check(Server(provider), model and model.partition(":")[2])).result()


async def _check(server: Server, model: str | None) -> None:
    listed: list[str] = []
    try:
        with suppress(Barred, Refusal, Mishap):  # a key may lack the right to list models, and a server the route
            listed = _names(await server.ask("/models", None, _TIMEOUT_S))
        if model in listed if model else listed:
            await _try_key(server)
        else:  # some serve more than they list
            await _try_empty_requests(server, model, listed)
    except Unreachable as error:
        raise SetupError(f"{error} at {server.provider.url}. See PROMPTMILL_PROVIDER.") from None
    except Barred as error:
        raise SetupError(error.message) from None
    except Busy:
        pass
    finally:
        await server.close()


async def _try_key(server: Server) -> None:
    """llama.cpp lists its models to anyone, but looks at the key before it finds that this route takes no GET."""
    try:
        await server.ask("/chat/completions", None, _TIMEOUT_S)
    except WrongKey:
        raise
    except (Barred, Refusal, Mishap):
        pass


async def _try_empty_requests(server: Server, model: str | None, listed: list[str]) -> None:
    """A server that has the route and the model complains only that there is no input."""
    refusals = []
    for route, field in (("/chat/completions", "messages"), ("/embeddings", "input")):
        try:
            await server.ask(route, {**({"model": model} if model else {}), field: []}, _TIMEOUT_S)
        except Refusal as refusal:
            if refusal.code == "provider_refused":
                refusals.append(refusal)
                continue
        except Mishap:
            pass
        return
    name = server.provider.name
    if listed and model:
        advice = suggestion(model, listed) or f" It has {printable(', '.join(listed[:5]))}{', …' * (len(listed) > 5)}."
        raise SetupError(f"{name} has no model {printable(model)}.{advice}")
    raise SetupError(f"{refusals[0].message} The URL is {server.provider.url}; most end in /v1.")


def _names(listing: Json) -> list[str]:
    models: Any = listing.get("data")
    return [str(one.get("id")) for one in models if isinstance(one, dict)] if isinstance(models, list) else []
