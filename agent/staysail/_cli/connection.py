"""A console for one command, with the roster given to it and kept up to date."""

import contextlib
import threading
from collections.abc import Iterator

from .._errors import ConfigError, UnreachableError
from .._runtime.options import link_settings
from .._threads import spawn
from ..console import BlockingConsole, connect
from .roster import Roster

_SAVE_INTERVAL = 10.0
_LAST_SAVE = 3.0


def roster_of(broker: str | None) -> Roster:
    """Raises ConfigError."""
    if broker is not None and not broker.strip():
        raise ConfigError("--broker is empty; give a URL, or leave it out for the local hub")
    return Roster(link_settings(broker, {}).brokers)


def _connect(broker: str | None, roster: Roster) -> BlockingConsole:
    try:
        return connect(broker, remembered=roster.load())
    except UnreachableError as error:
        if link_settings(broker, {}).by_default:
            advice = "To use another broker, give --broker URL or set STAYSAIL_BROKER"
        else:
            advice = "Check the broker, its URL and the login; `staysail status` works without one"
        raise UnreachableError(error.code, f"{error.message.rstrip('.')}. {advice}") from None


@contextlib.contextmanager
def connected(broker: str | None, roster: Roster | None = None) -> Iterator[BlockingConsole]:
    """Raises ConfigError or UnreachableError."""
    kept, done = roster or roster_of(broker), threading.Event()

    # On a thread, because the roll call and the disk must hold up neither events nor Ctrl-C.
    def keep() -> None:
        with contextlib.suppress(UnreachableError):
            while not done.wait(_SAVE_INTERVAL):
                kept.update(console.agents())
            kept.update(console.agents())

    with _connect(broker, kept) as console:
        keeper, patience = spawn("roster", keep), _LAST_SAVE
        try:
            yield console
        except KeyboardInterrupt:
            patience = 0.2
            raise
        finally:
            done.set()
            # A further Ctrl-C must not replace the status that the command has arrived at.
            with contextlib.suppress(KeyboardInterrupt):
                keeper.join(patience)
