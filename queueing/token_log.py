"""Running jobs' text in Redis. Each piece is published, and appended to a list because pub/sub cannot replay."""

import json
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

from redis import Redis

from promptmill.core.outcomes import TokenLogprob
from promptmill.ledger.columns import to_json

CHANNEL_PREFIX = "promptmill:events:"
LOG_PREFIX = "promptmill:pieces:"
LOG_TTL_S = 600
PIECES_PER_READ = 32
BATCHES_TOPIC = "batches"  # told when a batch may have no rows left to run

NO_CHANNEL_RIGHTS = f"Live text is late until the Redis user is given the channels `&{CHANNEL_PREFIX}*`"

Addition = tuple[int, str, list[TokenLogprob] | None, str, str]  # choice, text, logprobs, reasoning, calls


class TextPiece(NamedTuple):
    attempt: int
    start: int  # how many additions of this attempt came before
    additions: Sequence[Addition]


# One call for a whole step's rows: a pipeline of three commands a row costs the worker ten times the CPU.
# `pcall`, because a Redis user may lack the right to publish. Readers then poll the list.
_APPEND = f"""
local headless = {{}}
for _, entry in ipairs(cjson.decode(ARGV[1])) do
    local job_id, key, is_first, piece = unpack(entry)
    if redis.call(is_first and 'RPUSH' or 'RPUSHX', key, piece) == 0 then
        table.insert(headless, job_id)
    else
        redis.call('EXPIRE', key, {LOG_TTL_S})
        redis.pcall('PUBLISH', '{CHANNEL_PREFIX}' .. job_id, piece)
    end
end
return headless
"""
_CLOSE = f"""
for _, entry in ipairs(cjson.decode(ARGV[1])) do
    redis.call('DEL', entry[2])
    redis.pcall('PUBLISH', '{CHANNEL_PREFIX}' .. entry[1], '')
end
"""


class TokenLog:
    def __init__(self, redis: Redis) -> None:
        self._redis = redis
        self._append = redis.register_script(_APPEND)
        self._close = redis.register_script(_CLOSE)

    def append(self, pieces: dict[str, TextPiece]) -> list[str]:
        """Returns the jobs whose earlier text Redis has lost. Append theirs again from the start."""
        entries = [
            (job_id, _key(job_id, piece.attempt), piece.start == 0, to_json(piece)) for job_id, piece in pieces.items()
        ]
        return [job_id.decode() for job_id in self._append(args=[to_json(entries)])]

    def close(self, attempts: Sequence[tuple[str, int]]) -> None:
        """Drop these attempts' text, and tell their readers to look in SQL."""
        self._close(args=[to_json([(job_id, _key(job_id, attempt)) for job_id, attempt in attempts])])

    def notify(self, topic: str) -> None:
        self._redis.publish(CHANNEL_PREFIX + topic, "")

    def read(self, job_id: str, attempt: int) -> Iterator[TextPiece]:
        """Only as fast as the caller takes them."""
        for first in count(0, PIECES_PER_READ):
            entries = self._redis.lrange(_key(job_id, attempt), first, first + PIECES_PER_READ - 1)
            yield from map(parse_piece, entries)
            if len(entries) < PIECES_PER_READ:
                return


def parse_piece(entry: bytes | str) -> TextPiece:
    attempt, start, additions = json.loads(entry)
    return TextPiece(attempt, start, list(map(tuple, additions)))


def _key(job_id: str, attempt: int) -> str:
    return f"{LOG_PREFIX}{job_id}:{attempt}"
