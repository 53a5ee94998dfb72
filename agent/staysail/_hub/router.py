"""Exchanges, queues and bindings, and who may use which. Every refusal raises Refusal."""

import math
from collections.abc import Callable
from urllib.parse import unquote

from .._protocol import keys
from .limits import DENIED, FULL, INVALID, LOCKED, MISMATCH, NOT_FOUND, Limits, Refusal
from .queues import Account, Declaration, Queue, Reader
from .topics import Topics

_MAX_NAME_BYTES = 255
# Together these bound how many branches of the trie one key can walk.
_MAX_WORDS, _MAX_WILDCARDS = 16, 4


class Client:
    """One connection, as the router knows it. An empty ``user`` is anonymous."""

    def __init__(self, user: str) -> None:
        self.user = user
        self.exclusive: set[Queue] = set()

    def __str__(self) -> str:
        return f"user {self.user}" if self.user else "an anonymous client"


def split_address(address: str) -> list[str]:
    """``/exchanges/X/a%2Fb`` gives ``["exchanges", "X", "a/b"]``."""
    if not address.startswith("/") or len(address) > 4096:
        return []
    return [unquote(part) for part in address[1:].split("/")]


def _check_name(name: str) -> None:
    if len(name.encode()) > _MAX_NAME_BYTES or name.count(".") >= _MAX_WORDS:
        raise Refusal(
            INVALID, f"a name or key is over {_MAX_NAME_BYTES} bytes or {_MAX_WORDS} words"
        )


def _check_queue_name(client: Client, name: str) -> None:
    _check_name(name)
    words = name.split(".", 2)
    if len(words) != 3 or name != keys.queue_name(words[1], client.user):
        own = keys.queue_name("WORD", client.user)
        raise Refusal(DENIED, f"{client} may not use the queue {name!r}, only {own}")


def _check_key(client: Client, key: str, *, binding: bool) -> None:
    _check_name(key)
    if not keys.allowed(key, client.user, binding=binding):
        raise Refusal(DENIED, f"{client} may not {'bind' if binding else 'publish to'} {key!r}")


def _check_room(held: int, limit: int, what: str) -> None:
    if held >= limit:
        raise Refusal(FULL, f"the hub is at its limit of {limit} {what}")


class Router:
    def __init__(self, limits: Limits, clock: Callable[[], float]) -> None:
        self._limits, self._clock = limits, clock
        self._exchanges: dict[str, Topics[Queue]] = {keys.EXCHANGE: Topics()}
        self._expiring: set[Queue] = set()
        self.queues: dict[str, Queue] = {}
        self.accounts: dict[str, Account] = {}

    def account(self, client: Client) -> Account:
        if client.user not in self.accounts:
            self.accounts[client.user] = Account(self._limits.total_bytes)
        return self.accounts[client.user]

    def declare_exchange(self, client: Client, name: str) -> None:
        _check_name(name)
        if name not in self._exchanges:
            account = self.account(client)
            _check_room(account.exchanges, self._limits.exchanges, "exchanges")
            account.exchanges += 1
            self._exchanges[name] = Topics()

    def declare(self, client: Client, name: str, declaration: Declaration) -> Queue:
        if name in self.queues:
            queue = self.find(client, name)
            if queue.declaration != declaration:
                raise Refusal(MISMATCH, f"the queue {name!r} exists with other settings")
        else:
            _check_queue_name(client, name)
            account = self.account(client)
            _check_room(len(account.queues), self._limits.queues, "queues")
            queue = Queue(name, client.user, declaration, account, self._limits.queue_bytes)
            self.queues[name] = queue
            account.queues.add(queue)
            if declaration.exclusive:
                queue.holder = client
                client.exclusive.add(queue)
        self._restart_expiry(queue)
        return queue

    def find(self, client: Client, name: str) -> Queue:
        queue = self._own_queue(client, name)
        if queue.holder not in (None, client):
            raise Refusal(LOCKED, f"the queue {name!r} is exclusive to another connection")
        return queue

    def delete(self, queue: Queue) -> None:
        del self.queues[queue.name]
        self._expiring.discard(queue)
        if isinstance(queue.holder, Client):
            queue.holder.exclusive.remove(queue)
        for exchange, pattern in queue.bindings:
            self._exchanges[exchange].remove(pattern, queue)
        queue.account.bindings -= len(queue.bindings)
        queue.account.queues.remove(queue)
        queue.clear()
        while queue.readers:
            queue.readers.pop().evict()

    def bind(self, client: Client, exchange: str, name: str, pattern: str) -> None:
        _check_key(client, pattern, binding=True)
        if sum(word in ("*", "#") for word in pattern.split(".")) > _MAX_WILDCARDS:
            raise Refusal(INVALID, f"a binding has more than {_MAX_WILDCARDS} wildcards")
        queue, topics = self.find(client, name), self._exchange(exchange)
        if (exchange, pattern) not in queue.bindings:
            _check_room(queue.account.bindings, self._limits.bindings, "bindings")
            queue.account.bindings += 1
            queue.bindings.add((exchange, pattern))
            topics.add(pattern, queue)

    def destinations(self, client: Client, address: str) -> list[Queue]:
        """The queues that get what ``client`` sends to ``address``."""
        match split_address(address):
            case ["exchanges", exchange, key]:
                _check_key(client, key, binding=False)
                # Readers are checked again here, because a pattern can reach further than it
                # seems to: "staysail.call.#._" also matches the calls of a user named "a._".
                return [
                    queue
                    for queue in self._exchange(exchange).match(key)
                    if keys.allowed(key, queue.user, binding=True)
                ]
            case ["queues", name]:
                return [self._own_queue(client, name)]
        raise Refusal(INVALID, "send to /exchanges/EXCHANGE/KEY or /queues/QUEUE")

    def add_reader(self, queue: Queue, reader: Reader) -> None:
        queue.readers.add(reader)
        self._restart_expiry(queue)

    def remove_reader(self, queue: Queue, reader: Reader) -> None:
        queue.readers.remove(reader)
        if queue.declaration.auto_delete and not queue.readers:
            self.delete(queue)
        else:
            self._restart_expiry(queue)

    def disconnect(self, client: Client) -> None:
        for queue in list(client.exclusive):
            self.delete(queue)

    def expire(self) -> None:
        now = self._clock()
        for queue in [queue for queue in self._expiring if queue.expires_at <= now]:
            self.delete(queue)

    def _restart_expiry(self, queue: Queue) -> None:
        if (expires_ms := queue.declaration.expires_ms) is not None:
            queue.expires_at = math.inf if queue.readers else self._clock() + expires_ms / 1000
            self._expiring.add(queue)

    def _own_queue(self, client: Client, name: str) -> Queue:
        # The name is checked first, so that nobody learns which queues another user has.
        _check_queue_name(client, name)
        if name not in self.queues:
            raise Refusal(NOT_FOUND, f"there is no queue {name!r}")
        return self.queues[name]

    def _exchange(self, name: str) -> Topics[Queue]:
        if name not in self._exchanges:
            raise Refusal(NOT_FOUND, f"there is no exchange {name[:_MAX_NAME_BYTES]!r}")
        return self._exchanges[name]
