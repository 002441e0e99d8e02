"""/tokenize, /detokenize and /tokenizer_info, as vLLM has them. The tokenizer is the one that a worker hands over."""

import threading
import time
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from flask import Blueprint
from pydantic import Field
from typing_extensions import TypedDict

from promptmill.api.errors import ApiError
from promptmill.api.routes.completions import run_to_end
from promptmill.api.routing import Query, route
from promptmill.api.service import service
from promptmill.core.fields import FilledText, JsonObject, Text, TokenId
from promptmill.core.outcomes import Completion, RequestError
from promptmill.core.records import Json, Variant
from promptmill.core.tools import Tools
from promptmill.core.validation import shown
from promptmill.ledger import leases, tokenizers
from promptmill.ledger.database import Database
from promptmill.queueing.broker import bulk_queue
from promptmill.wire.fields import Nullable
from promptmill.wire.requests import ChatMessage, ChatRequest

if TYPE_CHECKING:
    from tokenizers import Tokenizer

MAX_LENGTH = 1_000_000  # characters or tokens
HAND_OVER_WAIT_S = 20
_POLL_S = 0.05
_CHAT_FIELDS = {"model", "messages", "tools", "continue_final_message"}

routes = Blueprint("tokens", __name__)
_one_at_a_time = threading.Lock()  # the library takes some hundred bytes for each character


class TokenizeRequest(Nullable):
    model: FilledText | None = Field(None, description="Defaults to the service's model.")
    prompt: Text | None = Field(None, description="A text, in place of `messages`.")
    messages: list[ChatMessage] | None = Field(None, min_length=1, description="For the chat template.")
    add_special_tokens: bool | None = Field(None, description="Such as the start token. By default, to a `prompt`.")
    return_token_strs: bool = Field(False, description="Give each token's spelling too.")
    add_generation_prompt: bool = Field(True, description="End `messages` with the start of the assistant's turn.")
    continue_final_message: bool = Field(False, description="Leave the last message open.")
    chat_template_kwargs: JsonObject | None = Field(None, description="Variables for the model's chat template.")
    tools: Tools | None = Field(None, description="Functions for the chat template to show.")


class DetokenizeRequest(Nullable):
    model: FilledText | None = Field(None, description="Defaults to the service's model.")
    tokens: list[TokenId] = Field(max_length=MAX_LENGTH, description="Token ids.")


class OfModel(Query):
    model: str | None = Field(None, description="Defaults to the service's model.")


class Tokenized(TypedDict):
    count: int
    max_model_len: int
    tokens: list[int]
    token_strs: list[str | None] | None


class Detokenized(TypedDict):
    prompt: str


class _Borrowed(NamedTuple):
    tokenizer: "Tokenizer"
    info: Json


@route(routes, "POST", "/tokenize", body=TokenizeRequest, reply=Tokenized)
def tokenize(body: TokenizeRequest) -> Tokenized:
    """The tokens of a text or a conversation."""
    if (body.prompt is None) == (body.messages is None):
        raise RequestError("Give either `prompt` or `messages`.", param="prompt")
    borrowed, context_tokens = _borrow(body.model)
    token_ids = _of_chat(body) if body.prompt is None else _of_text(body, body.prompt, borrowed)
    spelled = list(map(borrowed.tokenizer.id_to_token, token_ids)) if body.return_token_strs else None
    return {"count": len(token_ids), "max_model_len": context_tokens, "tokens": token_ids, "token_strs": spelled}


@route(routes, "POST", "/detokenize", body=DetokenizeRequest, reply=Detokenized)
def detokenize(body: DetokenizeRequest) -> Detokenized:
    """The text of tokens, control tokens included."""
    tokenizer = _borrow(body.model)[0].tokenizer
    if unknown := [token_id for token_id in set(body.tokens) if tokenizer.id_to_token(token_id) is None]:
        raise RequestError(f"`tokens` has the id {max(unknown)}, which is no token of this model.", param="tokens")
    with _one_at_a_time:
        return {"prompt": tokenizer.decode_batch([body.tokens], skip_special_tokens=False)[0]}


@route(routes, "GET", "/tokenizer_info", query=OfModel, reply=dict[str, Any])
def tokenizer_info(query: OfModel) -> Json:
    """The model's special tokens and chat template."""
    borrowed, context_tokens = _borrow(query.model)
    return borrowed.info | {"model_max_length": context_tokens}


def _of_text(body: TokenizeRequest, text: str, borrowed: _Borrowed) -> list[int]:
    if stray := body.model_fields_set - {"model", "prompt", "add_special_tokens", "return_token_strs"}:
        raise RequestError(f"`{min(stray)}` needs `messages`.", param=min(stray))
    if len(text) > MAX_LENGTH:
        message = f"`prompt` has {len(text):,} characters; the limit is {MAX_LENGTH:,}."
        raise RequestError(message, param="prompt", code="limit_exceeded")
    (tokenizer, info), with_special = borrowed, body.add_special_tokens is not False
    with service().slots.hold(), _one_at_a_time:  # the batch form releases the GIL
        token_ids: list[int] = tokenizer.encode_batch_fast([text], add_special_tokens=with_special)[0].ids
    start_id = tokenizer.token_to_id(info["bos_token"]) if with_special and info.get("add_bos_token") else None
    return token_ids if start_id is None or token_ids[:1] == [start_id] else [start_id, *token_ids]


def _of_chat(body: TokenizeRequest) -> list[int]:
    """Only a worker renders templates, so this is a job of one token."""
    if body.add_special_tokens:
        raise RequestError("The chat template writes the special tokens of `messages`.", param="add_special_tokens")
    variables = {"add_generation_prompt": body.add_generation_prompt or body.continue_final_message}
    chat = body.model_dump(include=_CHAT_FIELDS, exclude_unset=True)
    chat |= {"chat_template_kwargs": variables | (body.chat_template_kwargs or {}), "max_tokens": 1}
    requests = ChatRequest.parse(chat).to_jobs({"return_prompt_ids": True})
    return run_to_end(requests)[0].result_as(Completion).prompt_token_ids or []


def _borrow(name: str | None) -> tuple[_Borrowed, int]:
    """With the length of the model's context."""
    api = service()
    model = api.known_model(name)
    if api.is_hosted(model):
        raise ApiError(400, f"{shown(model)} is a hosted model, whose tokenizer is not known.", code="wrong_model_type")
    with api.database.read() as connection:
        worker = next((worker for worker in leases.live_workers(connection) if worker.model == model), None)
    if worker is None:
        raise ApiError(503, f"The tokenizer comes from a worker, and {shown(model)} has none.", code="no_workers")
    queue = bulk_queue(Variant(*(getattr(worker, name) for name in Variant._fields)))
    with api.slots.hold():
        return _handed_over(api.database, queue), worker.context_tokens


@lru_cache(maxsize=4)
def _handed_over(database: Database, queue: str) -> _Borrowed:
    """A queue's name covers its tokenizer, so this never goes stale."""
    from tokenizers import Tokenizer

    with database.write() as connection:
        tokenizers.ask_for(connection, queue)
    deadline = time.monotonic() + HAND_OVER_WAIT_S
    while time.monotonic() < deadline:
        with database.read() as connection:
            if text := tokenizers.find(connection, queue):
                return _Borrowed(Tokenizer.from_str(text), tokenizers.info(connection, queue))
        time.sleep(_POLL_S)
    raise ApiError(503, f"No worker handed over its tokenizer in {HAND_OVER_WAIT_S} s.", code="no_workers")
