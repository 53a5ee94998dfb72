"""A named subscription's stored place: when it began, and how far it has read each stream."""

import fcntl
import os
import re
import time
import zlib
from collections.abc import Iterable

from .._amqp.url import Broker
from .._errors import ConfigError
from .._journal.formats import NewerFormatError, read_label
from .._journal.stream import make_private, open_private, read_file, save_label, sync_path
from .._protocol.keys import queue_name
from .._protocol.sequencer import Position
from .._runtime.options import default_state_dir

_KIND = "subscription"


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name):
        raise ConfigError(
            "a subscription's name is 1 to 64 letters, digits, hyphens or underscores"
        )


def durable_queue(name: str, user: str) -> str:
    """Where the broker keeps what the subscription has not read."""
    return queue_name(f"subscription-{name}", user)


class CursorFile:
    """Locks and reads the file. Every call touches the disk. Raises ConfigError."""

    def __init__(self, name: str, brokers: Iterable[Broker], state_dir: str, since: int) -> None:
        state_dir = state_dir or default_state_dir()
        if not state_dir:
            raise ConfigError("a subscription needs a state folder; set STAYSAIL_STATE_DIR")
        places = zlib.crc32(" ".join(sorted(broker.place for broker in brokers)).encode())
        # No agent's name begins with a dot, so this cannot be mistaken for one's folder.
        folder = os.path.join(state_dir, ".subscriptions")
        self.path = os.path.join(folder, f"{name}.{places:08x}")
        self.since = since
        self.positions: list[Position] = []
        try:
            make_private(folder)
            self._lock = open_private(f"{self.path}.lock", os.O_WRONLY | os.O_CREAT)
        except OSError as error:
            raise ConfigError(f"cannot keep the subscription in {folder}: {error}") from None
        try:
            self._load(name)
        except BaseException:
            self.close()
            raise

    def _load(self, name: str) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            content = read_label(_KIND, read_file(self.path)) or {}
            self.since = int(content["since"])
            self.positions = [Position(*fields[:6]) for fields in content["positions"]]
        except BlockingIOError:
            raise ConfigError(f"another process is reading the subscription {name}") from None
        except FileNotFoundError:
            self.save([])
        except NewerFormatError as error:
            raise ConfigError(f"{self.path} is from a newer release: {error}") from None
        except (OSError, KeyError, TypeError, ValueError):
            raise ConfigError(
                f"{self.path} is damaged or unreadable, so the subscription's place is unknown; "
                "delete the file and use --from-start to read all that is still held"
            ) from None

    def save(self, positions: list[Position]) -> None:
        content = {"since": self.since, "saved": time.time(), "positions": positions}
        try:
            save_label(_KIND, self.path, content, sync=True)
            sync_path(os.path.dirname(self.path))
        except OSError as error:
            raise ConfigError(f"cannot save the subscription in {self.path}: {error}") from None

    def close(self) -> None:
        self._lock.close()
