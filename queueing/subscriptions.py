"""One Redis pub/sub connection per API process, fanned out to the threads that wait on it."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

from redis import Redis
from redis.client import PubSub
from redis.exceptions import NoPermissionError

from promptmill.core.ids import new_id
from promptmill.core.process.troubles import Trouble
from promptmill.queueing.broker import REDIS_UNAVAILABLE
from promptmill.queueing.token_log import CHANNEL_PREFIX, NO_CHANNEL_RIGHTS

MAILBOX_MESSAGES = 256  # a slow reader loses the oldest, and refills the gap from the token log
RECONNECT_S = 0.5
PING_S = 3.0
LOOK_AGAIN = b""


class Mailbox:
    def __init__(self, wants_text: bool) -> None:
        self._wants_text = wants_text
        self._messages: deque[bytes] = deque(maxlen=MAILBOX_MESSAGES)
        self._filled = threading.Event()

    def put(self, message: bytes) -> None:
        if self._wants_text or message == LOOK_AGAIN:
            self._messages.append(message)
            self._filled.set()

    def take(self, timeout_s: float) -> list[bytes]:
        """Everything that has arrived; empty after the timeout."""
        self._filled.wait(timeout_s)
        self._filled.clear()
        return [self._messages.popleft() for _ in range(len(self._messages))]


class Subscriptions:
    """Messages can be lost at any time, so a reader also looks at SQL: often, while `connected` is false."""

    def __init__(self, redis: Redis | None) -> None:
        self.connected = False
        self.is_refused = False  # Redis answers, but this user may not use its channels
        self._redis = redis
        self._no_rights = Trouble("redis_refused", NO_CHANNEL_RIGHTS)
        self._no_redis = Trouble("redis_unavailable", "Streams have no live text while Redis is away")
        self._mailboxes: dict[str, list[Mailbox]] = {}
        self._lock = threading.Lock()
        # A PubSub belongs to one thread. Others ring this channel to have that thread subscribe for them.
        self._doorbell = new_id("doorbell_")
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._listen_until_closed, name="subscriptions", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set()
        self._publish(self._doorbell)
        self._thread.join()

    @contextmanager
    def listen(self, topic: str, *, wants_text: bool = False) -> Iterator[Mailbox]:
        """The mailbox gets LOOK_AGAIN once the subscription holds, and again after each reconnection."""
        mailbox = Mailbox(wants_text)
        with self._lock:
            self._mailboxes.setdefault(topic, []).append(mailbox)
        try:
            self._publish(self._doorbell)
            yield mailbox
        finally:
            with self._lock:
                self._mailboxes[topic].remove(mailbox)
                if not self._mailboxes[topic]:
                    del self._mailboxes[topic]

    def notify(self, topic: str) -> None:
        """Have the topic's listeners, in every process, look at SQL again."""
        if not self._publish(topic):
            self._deliver(topic, LOOK_AGAIN)

    def _publish(self, topic: str) -> bool:
        try:
            return bool(self._redis and self.connected and self._redis.publish(CHANNEL_PREFIX + topic, LOOK_AGAIN))
        except REDIS_UNAVAILABLE as error:
            self._note(error)
            return False

    def _note(self, error: Exception) -> None:
        self.is_refused = isinstance(error, NoPermissionError)
        (self._no_rights if self.is_refused else self._no_redis).note(error)

    def _deliver(self, topic: str, message: bytes) -> None:
        with self._lock:
            for mailbox in self._mailboxes.get(topic, ()):
                mailbox.put(message)

    def _listen_until_closed(self) -> None:
        while self._redis and not self._closed.is_set():
            try:
                with self._redis.pubsub() as pubsub:
                    self._listen(pubsub)
            except REDIS_UNAVAILABLE as error:
                self._note(error)
            self.connected = False
            self._closed.wait(RECONNECT_S)

    def _listen(self, pubsub: PubSub) -> None:
        """Returns when a ping goes unanswered."""
        subscribed = self._follow(pubsub, set())
        pinged = False
        while not self._closed.is_set() and ((message := pubsub.get_message(timeout=PING_S)) or not pinged):
            pinged = message is None
            if message is None:
                subscribed = self._follow(pubsub, subscribed)
                pubsub.ping()
            elif message["type"] in ("subscribe", "message"):
                self.connected, self.is_refused = True, False
                topic = message["channel"].decode().removeprefix(CHANNEL_PREFIX)
                if topic == self._doorbell:
                    subscribed = self._follow(pubsub, subscribed)
                else:
                    self._deliver(topic, message["data"] if message["type"] == "message" else LOOK_AGAIN)

    def _follow(self, pubsub: PubSub, subscribed: set[str]) -> set[str]:
        with self._lock:
            wanted = {CHANNEL_PREFIX + topic for topic in (self._doorbell, *self._mailboxes)}
        if wanted - subscribed:
            pubsub.subscribe(*wanted - subscribed)
        if subscribed - wanted:
            pubsub.unsubscribe(*subscribed - wanted)
        return wanted
