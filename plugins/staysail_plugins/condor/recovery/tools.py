"""Asks this host's HTCondor through its own tools. Everything here blocks, for a bounded time.

The bindings cannot read the configuration as the schedd does, nor ask the master what it means to
start, and they may be of another version than the daemons.
"""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable
from typing import NamedTuple

import trio

from staysail import FailedError

from ..secrets import scrub
from ..workers import Workers, environment

_TIMEOUT = 20.0
_SETTING = re.compile(r"^(?:\w+\.)*(\w+) =[ \t]*(.*)(?:\n # at: (.*))?", re.MULTILINE)


class Setting(NamedTuple):
    value: str = ""
    #: The file and line that it comes from.
    origin: str = ""


class Schedd(NamedTuple):
    """What the master says of it."""

    #: Alive, Startup, Hung, Dead (to be restarted), Hold (to stay down), or empty if it has none.
    state: str
    pid: int


class Tools:
    """Its methods raise FailedError."""

    def __init__(self, config: str | None) -> None:
        self._environment = environment(config)
        # The daemons read nobody's personal file.
        self._environment["_CONDOR_USER_CONFIG_FILE"] = ""
        self._path = self._environment.get("PATH", os.defpath)
        self._role = ["-subsystem", "SCHEDD"]
        if not shutil.which("condor_config_val", path=self._path):
            self._path = trio.run(self._find_programs, config)
        found = self.values("BIN", "SBIN", "SCHEDD_ARGS")
        self._path = os.pathsep.join(filter(None, [found["BIN"], found["SBIN"], self._path]))
        if local := re.search(r"-local-name\s+([\w.-]+)", found["SCHEDD_ARGS"]):
            self._role += ["-local-name", local[1]]

    @staticmethod
    async def _find_programs(config: str | None) -> str:
        found = await Workers(config, _TIMEOUT).run(
            "HTCondor's configuration", "pool.configuration", names=["BIN"]
        )
        return str(found.get("BIN", ""))

    def _run(self, tool: str, *arguments: str, timeout: float = _TIMEOUT) -> tuple[int, str, str]:
        if not (program := shutil.which(tool, path=self._path)):
            raise FailedError("no-condor", f"{tool} was not found; put HTCondor's tools on PATH")
        try:
            done = subprocess.run(
                [program, *arguments],
                env=self._environment,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                errors="surrogateescape",
                timeout=timeout,
            )
        except subprocess.TimeoutExpired:
            return 1, "", f"no answer came within {timeout:g} s"
        except OSError as error:
            raise FailedError("no-condor", f"cannot run {program}: {error.strerror}") from None
        return done.returncode, done.stdout, scrub(" ".join(done.stderr.split()))[:500]

    def order(self, tool: str, *arguments: str) -> None:
        """A daemon drops an order from somebody it does not trust, so look for the effect too."""
        status, _, cause = self._run(tool, *arguments)
        if status:
            raise FailedError("not-reached", f"{tool} failed: {cause}")

    def _settings(
        self, role: list[str], names: Iterable[str], timeout: float
    ) -> dict[str, Setting]:
        # An undefined name fails the command too. SPOOL has a default, and so tells the two apart.
        _, text, cause = self._run(
            "condor_config_val", *role, "-verbose", *names, "SPOOL", timeout=timeout
        )
        found = {name.upper(): Setting(v.strip(), at) for name, v, at in _SETTING.findall(text)}
        if "SPOOL" not in found:
            raise FailedError("no-config", f"cannot read HTCondor's configuration: {cause}")
        return {name: found.get(name, Setting()) for name in names}

    def settings(self, *names: str) -> dict[str, Setting]:
        """What a schedd that started now would read."""
        return self._settings(self._role, names, _TIMEOUT)

    def values(self, *names: str, master: bool = False) -> dict[str, str]:
        role = ["-subsystem", "MASTER"] if master else self._role
        return {name: each.value for name, each in self._settings(role, names, _TIMEOUT).items()}

    def live_settings(self, *names: str, timeout: float) -> dict[str, Setting] | None:
        """What the running schedd has. None if it does not answer."""
        try:
            return self._settings(["-schedd"], names, timeout)
        except FailedError:
            return None

    def files(self) -> list[str]:
        """The configuration's regular files, in the order in which they are read."""
        _, text, _ = self._run("condor_config_val", *self._role, "-config")
        listed = (line.strip() for line in text.splitlines() if line.startswith("\t"))
        return [path for path in listed if os.path.isfile(path)]

    def schedd(self, master: int) -> Schedd:
        """Ask the master that has this pid."""
        _, text, cause = self._run("condor_who", "-quick")
        said = {name: value.strip('"') for name, value, _ in _SETTING.findall(text)}
        # With no answer, condor_who prints what it makes of the master's log, without the counts.
        if "NumHold" not in said or said.get("MASTER_PID") != str(master):
            raise FailedError(
                "silent-master",
                f"the master (pid {master}) does not say what it will do with the schedd"
                f"{cause and f' ({cause})'}; try condor_who -quick, or stop HTCondor",
            )
        return Schedd(said.get("SCHEDD", ""), int(said.get("SCHEDD_PID", 0)))
