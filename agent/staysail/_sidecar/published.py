"""What consoles see of the command."""

from typing import Annotated, Protocol

from .._schema.classes import Event, Managed
from .._schema.markers import arg, counter, method, prop
from .._schema.statistics import Counter


class Controls(Protocol):
    async def start(self) -> int: ...
    async def stop(self) -> str: ...
    async def restart(self) -> int: ...
    def signal(self, name: str) -> int: ...
    def tail(self, lines: int) -> list[str]: ...


class Command(Managed, schema="staysail.command"):
    """The command that the sidecar runs."""

    name: str
    command: str = prop(default="", doc="With password-like arguments masked.")
    state: str = prop(default="starting", doc="starting, running, stopping, waiting or stopped")
    pid: int | None = None
    status: str = prop(default="", doc="What it last said through sd_notify.")
    last_exit: str = ""
    starts: Counter = counter()

    def __init__(self, controls: Controls, name: str) -> None:
        super().__init__(name=name)
        self._controls = controls

    @method
    async def start(self) -> int:
        """Start it now, unless it runs. Returns its pid."""
        return await self._controls.start()

    @method
    async def stop(self) -> str:
        """Stop it and all its processes, and say how it ended. The sidecar stays up."""
        return await self._controls.stop()

    @method
    async def restart(self) -> int:
        """Stop it, then start it. Returns the new pid."""
        return await self._controls.restart()

    @method
    async def signal(self, signal: Annotated[str, arg(doc="Such as HUP, SIGUSR1 or 15.")]) -> int:
        """Signal its main process. Returns the pid."""
        return self._controls.signal(signal)

    @method
    async def tail(self, lines: Annotated[int, arg(doc="At most 200.")] = 20) -> list[str]:
        """The end of the latest run's output."""
        return self._controls.tail(lines)


class Started(Event, schema="staysail.command_started"):
    """The sidecar has started its command."""

    name: str
    pid: int
    command: str


class Exited(Event, schema="staysail.command_exited"):
    """The command has ended, or could not be run. It is an error if it failed by itself."""

    name: str
    pid: int | None
    summary: str
    status: int | None = prop(default=None, doc="Null if a signal ended it.")
    signal: str | None = None
    core_dumped: bool = False
    uptime: float = prop(default=0.0, unit="s", doc="How long it had run.")
    stopped_by: str = prop(default="", doc="signal, operator, watchdog, or empty for nobody")
    killed: bool = prop(default=False, doc="Whether the stop ran out of time.")
    last_lines: list[str] = prop(default_factory=list)
