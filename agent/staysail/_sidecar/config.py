"""One checked configuration from the flags, the environment and the file, in that order.

Loading makes the file's folder the current one. That is how every relative path in the file,
any plugin's included, comes to be relative to it.
"""

import contextlib
import difflib
import os
import re
import stat
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec

from .._errors import ConfigError
from .._hosting.plugin import construct, locate
from .._runtime.options import AgentOptions, AgentSettings, agent_settings
from ..settings import read
from .command_settings import CommandSettings
from .tomlfile import read_toml

VERSION = 1
#: The options of ``start()`` that mean nothing here, and why.
_HOSTS_ONLY = {
    "dispatcher": "it is a function, which only a Python host can give",
    "goodbye_on_sigterm": "the sidecar always says goodbye; remove the key",
}
_AGENT_KEYS = {"broker", *AgentOptions.__optional_keys__} - _HOSTS_ONLY.keys()
_OPTIONS = _AGENT_KEYS | {"socket", "socket_mode", "relay"}
_KEYS = _OPTIONS | {"command", "daemon", "version"}
_PATHS = ("password_file", "ca_file", "cert_file", "key_file", "state_dir", "socket")
#: The options that a reload applies.
_LIVE = {"operators", "labels", "plugins", "relay"}
_YES = (True, "true", "yes", "on", "1")
_NO = (False, "false", "no", "off", "none", "0")


class Sources(NamedTuple):
    path: str | None
    flags: Mapping[str, Any]
    command_flags: Mapping[str, Any]
    environment: Mapping[str, str]
    folder: str  # where the sidecar was started


class Config(NamedTuple):
    agent: AgentSettings  # with no plugins: they start once the socket is known
    plugins: dict[str, Mapping[str, Any]]
    command: CommandSettings | None
    socket: str | bool  # True for the default path
    socket_is_firm: bool  # if not, another path will do
    socket_mode: int
    relay: tuple[str, ...]
    #: The values that a reload cannot apply. It may hold the password.
    fixed: Mapping[str, Any]

    def __repr__(self) -> str:
        return f"<configuration of {self.agent.name}>"


@contextlib.contextmanager
def _at(key: str) -> Iterator[None]:
    """Put a table's name before the key that an error begins with."""
    try:
        yield
    except (ValueError, TypeError) as error:
        inner = re.match(r"[\w.\[\]-]+: ", str(error))
        raise ConfigError(f"{key}{'.' if inner else ': '}{error}") from None


def _path(value: object, folder: str) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError("expected a path")
    return os.path.normpath(os.path.join(folder, os.path.expanduser(value)))


def _mode(value: object) -> int:
    # TOML reads 0o660 as 432, and refuses 0660.
    if type(value) is int and value in (0o600, 0o620, 0o622, 0o660, 0o666, 0o700, 0o770, 0o777):
        return value
    if found := re.fullmatch(r"(?:0o?)?([67][0-7][0-7])", str(value)):
        return int(found[1], 8)
    raise ValueError(f'expected a mode such as "600" or "660", got {value!r}')


def _names(value: object, separators: str = ",") -> list[Any]:
    if isinstance(value, str):
        return [name.strip() for name in re.split(f"[{separators}]", value) if name.strip()]
    if not isinstance(value, list | tuple) or not all(isinstance(name, str) for name in value):
        raise ValueError("expected a list of texts")
    return list(value)


def _check_keys(table: Mapping[str, Any]) -> None:
    if str(table.get("version", VERSION)) != str(VERSION):
        raise ConfigError(
            f"version: this Staysail reads version {VERSION}; a later one needs a later release"
        )
    for key in table:
        if key in _HOSTS_ONLY:
            raise ConfigError(f"{key}: {_HOSTS_ONLY[key]}")
        if key not in _KEYS:
            if key in CommandSettings.__struct_fields__:
                raise ConfigError(f"{key}: this key belongs under [command]")
            near = difflib.get_close_matches(key.lower(), _KEYS, 1)
            hint = f"try {near[0]!r}" if near else f"there are: {', '.join(sorted(_KEYS))}"
            raise ConfigError(f"{key}: there is no such key; {hint}")


class _Layers:
    """The top-level options, each from the highest source that has it."""

    def __init__(self) -> None:
        self.values: dict[str, Any] = {}
        self.origins: dict[str, str] = {}

    def add(self, given: Mapping[str, Any], folder: str, origins: Mapping[str, str]) -> None:
        if given.keys() & {"password", "password_file"}:
            self.values.pop("password", None)
            self.values.pop("password_file", None)
        for key, value in given.items():
            self.origins[key] = origins.get(key, key)
            with _at(self.origins[key]):
                self.values[key] = self._read(key, value, folder)

    def _read(self, key: str, value: Any, folder: str) -> Any:
        if key == "socket" and value in (*_YES, *_NO):
            return value in _YES
        if key in _PATHS:
            return _path(value, folder)
        if key == "socket_mode":
            return _mode(value)
        if key == "relay":
            return tuple(_path(each, folder) for each in _names(value, ",:"))
        if key == "labels" and isinstance(value, dict):
            return {name: str(text) if type(text) is int else text for name, text in value.items()}
        if key == "plugins":
            tables = value if isinstance(value, dict) else {name: {} for name in _names(value)}
            if not all(isinstance(table, dict) for table in tables.values()):
                raise ValueError("expected a list of names, or a table [plugins.NAME] for each")
            return tables | self.values.get(key, {})  # naming one again keeps its settings
        return value


def _check_plugin(name: str, settings: Mapping[str, Any]) -> None:
    try:
        construct(locate(name), settings)
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        raise ConfigError(f"it cannot be loaded ({type(error).__name__}, {error})") from None


def _plugins(given: Mapping[str, Any], daemons: object) -> dict[str, Mapping[str, Any]]:
    for name, settings in given.items():
        with _at(f"plugins.{name}"):
            _check_plugin(name, settings)
    if not daemons:
        return dict(given)
    if given.get("process"):
        raise ConfigError("plugins.process: the daemons go here or in [[daemon]], not in both")
    watched = {"daemon": [daemons] if isinstance(daemons, dict) else daemons}
    _check_plugin("process", watched)
    return {**given, "process": watched}


def _command(table: object, sources: Sources, folder: str) -> CommandSettings | None:
    flags = sources.command_flags
    if table is None and "run" not in flags:
        for key in flags:
            raise ConfigError(f"--{key.replace('_', '-')} needs a command to run")
        return None
    if isinstance(table, str) or (isinstance(table, list) and all(type(e) is str for e in table)):
        table = {"run": table}
    if not isinstance(table := {} if table is None else table, dict):
        raise ConfigError("command: expected one table, written [command]")
    if isinstance(restart := table.get("restart"), bool):
        table = table | {"restart": "on-failure" if restart else "never"}
    for key in (table.keys() & _OPTIONS) - {"name"}:
        raise ConfigError(f"command.{key}: this key belongs at the top, before the first table")
    with _at("command"):
        found = read(CommandSettings, table | dict(flags))
        cwd = sources.folder if "run" in flags else folder
        cwd = _path(found.cwd, folder) if found.cwd else cwd
    return msgspec.structs.replace(found, name=found.name or found.program, cwd=cwd)


def _agent(layers: _Layers, command: CommandSettings | None) -> AgentSettings:
    given = {key: value for key, value in layers.values.items() if key in _AGENT_KEYS}
    name = given.get("name", "{program}-sidecar@{host}" if command else "sidecar@{host}")
    if isinstance(name, str):
        given["name"] = name.replace("{program}", command.program if command else "sidecar")
    try:
        settings = agent_settings(given.pop("broker", None), given | {"plugins": {}})
    except ConfigError as error:
        key, colon, cause = str(error).partition(": ")
        raise ConfigError(f"{layers.origins.get(key, key)}{colon}{cause}") from None
    return settings._replace(goodbye_on_sigterm=False)  # the variable is meant for the command


def _assemble(sources: Sources, table: Mapping[str, Any], folder: str) -> Config:
    _check_keys(table)
    layers, variables = _Layers(), {key: f"STAYSAIL_{key.upper()}" for key in _OPTIONS}
    layers.add({key: table[key] for key in table if key in _OPTIONS}, folder, {})
    found = {
        key: text for key, name in variables.items() if (text := sources.environment.get(name))
    }
    layers.add(found, sources.folder, variables)
    layers.add(
        sources.flags, sources.folder, {key: f"--{key.rstrip('s')}" for key in sources.flags}
    )
    values, command = layers.values, _command(table.get("command"), sources, folder)
    plugins = _plugins(values.get("plugins", {}), table.get("daemon"))
    watched = plugins.get("process", {}).get("daemon", ())
    if command and any(daemon["name"] == command.name for daemon in watched):
        raise ConfigError(f"command.name: a [[daemon]] is also named {command.name!r}")
    if "condor" in plugins:
        from staysail_plugins.condor import agent_defaults

        # The old QMF_* settings come below every source of our own.
        layers.add(agent_defaults(plugins["condor"], values), folder, {})
    agent, socket = _agent(layers, command), values.get("socket", True)
    fixed = {key: values.get(key) for key in _OPTIONS - _LIVE}
    return Config(
        agent,
        plugins,
        command,
        socket,
        # The variable may have been meant for clients, as it is when a sidecar has started us.
        socket is not True and layers.origins.get("socket") != variables["socket"],
        values.get("socket_mode", 0o600),
        values.get("relay", ()),
        fixed | {"name": agent.name, "command": command and command.name},
    )


def load(sources: Sources, *, again: bool = False) -> Config:
    """Raises ConfigError. It reads files and imports plugins, so it may hang."""
    if sources.path is None:
        return _assemble(sources, {}, sources.folder)
    path, folder = os.path.join(sources.folder, os.path.expanduser(sources.path)), sources.folder
    try:
        with contextlib.suppress(OSError):  # reading it will say why
            if stat.S_ISREG(os.stat(path).st_mode) and not path.startswith("/dev/std"):
                os.chdir(folder := os.path.dirname(path))
            elif again:
                raise ConfigError("is not a regular file, so it cannot be read again")
        return _assemble(sources, read_toml(path), folder)
    except ConfigError as error:
        elsewhere = str(error).startswith(("--", "STAYSAIL_"))
        raise ConfigError(str(error) if elsewhere else f"{sources.path}: {error}") from None
