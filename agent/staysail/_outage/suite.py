"""Plays rounds one after another, and keeps what the failing ones leave."""

import contextlib
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from .._errors import ConfigError
from ..testing import Hub
from .brokers import DEFAULT_URL, Broker, CommandBroker
from .plans import Plan
from .rounds import Round, Setup
from .verdicts import Result


def _scratch() -> contextlib.AbstractContextManager[str]:
    return tempfile.TemporaryDirectory(prefix="staysail-round-", ignore_cleanup_errors=True)


@contextlib.contextmanager
def open_broker(
    command: str | None, url: str | None, check: Callable[[], None]
) -> Iterator[tuple[Broker, str]]:
    """The hub, or what a shell command starts, and its URL."""
    if command is None:
        if url is not None:
            raise ConfigError("the suite must be able to stop the broker: add --broker-command")
        with Hub() as hub:
            yield hub, hub.anonymous_url
        return
    with _scratch() as folder:
        broker = CommandBroker(command, url or DEFAULT_URL, Path(folder, "broker.log"), check)
        try:
            yield broker, broker.url
        finally:
            broker.kill()


def _keep(folder: Path, result: Result, artefacts: Path) -> None:
    def copy(source: str, target: str) -> None:
        if Path(source).is_file():  # not a socket or a pipe
            shutil.copy2(source, target)

    try:
        artefacts.mkdir(0o700, parents=True, exist_ok=True)
        # A new name each time, so that a replay never overwrites the evidence.
        target = tempfile.mkdtemp(prefix=f"round-{result.round}-{result.scenario}-", dir=artefacts)
        result.artefacts = target
        shutil.copytree(folder, target, symlinks=True, copy_function=copy, dirs_exist_ok=True)
    except OSError as error:
        result.notes.append(f"its artefacts could not all be saved: {error}")


def play(setup: Setup, plans: Iterable[Plan], artefacts: Path) -> Iterator[Result]:
    """Ends early if the daemon does not reach the proxy, as every round would go the same way."""
    for plan in plans:
        setup.check()
        with _scratch() as scratch:
            folder = Path(scratch).resolve()
            result = Round(setup, plan, folder).play()
            if result.failures:
                _keep(folder, result, artefacts)
        yield result
        if any(failure.code == "never-connected" for failure in result.failures):
            return
