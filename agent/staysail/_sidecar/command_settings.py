"""The ``[command]`` table."""

import os
import re
import shlex
from typing import Literal

import msgspec

from staysail_plugins.process.settings import WatchSettings

from ..settings import Seconds
from .output import MAX_LINES
from .signals import number_of


class CommandSettings(WatchSettings, frozen=True, kw_only=True):
    """``docs/sidecar.md`` describes each key."""

    run: str | tuple[str, ...]
    name: str = ""
    cwd: str = ""
    env: dict[str, str | int] = msgspec.field(default_factory=dict)
    pass_env: tuple[str, ...] = ()
    stop_signal: str | int = "TERM"
    stop_timeout: Seconds = Seconds(8)  # within the 10 s that Docker gives us
    restart: Literal["never", "on-failure", "always"] = "never"
    restart_delay: Seconds = Seconds(1)
    restart_max_delay: Seconds = Seconds(60)
    last_lines: int = 20
    notify: bool = False
    watchdog: Seconds | None = None
    watchdog_signal: str | int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (self.argv and self.argv[0]):
            raise ValueError("run needs a program")
        if "\0" in "".join([*self.argv, self.cwd, *self.env, *map(str, self.env.values())]):
            raise ValueError("run, cwd and env cannot hold a NUL")
        if not all(name and "=" not in name for name in self.env):
            raise ValueError("a name in env cannot be empty or hold =")
        if not 0 <= self.last_lines <= MAX_LINES:
            raise ValueError(f"last_lines is from 0 to {MAX_LINES}, not {self.last_lines}")
        for key in ("stop_signal", "watchdog_signal"):
            try:
                if (given := getattr(self, key)) is not None:
                    number_of(given)
            except ValueError as error:
                raise ValueError(f"{key}: {error}") from None

    @property
    def argv(self) -> list[str]:
        if not isinstance(self.run, str):
            return list(self.run)
        try:
            words = shlex.split(self.run)
        except ValueError:
            raise ValueError("run has a quote that is not closed") from None
        if any(re.fullmatch(r"&&?|\|\|?|;|<|\d?>>?(&\d|/.*)?", word) for word in words):
            raise ValueError('run is not given to a shell; for that, write ["sh", "-c", "..."]')
        return words

    @property
    def program(self) -> str:
        """Fit for an agent's name."""
        name = self.name or os.path.basename(self.argv[0])
        return re.sub(r"[^\w.-]", "_", name, flags=re.ASCII).lstrip(".-")[:40] or "command"
