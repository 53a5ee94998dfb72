"""Options, from arguments and from the environment, checked once and up front."""

import math
import os
import re
import socket
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypedDict, TypeVar

from .._amqp.dial import Credentials
from .._amqp.url import Broker, Secret, hub_url, parse_brokers
from .._errors import ConfigError
from .._schema.text import parse_bool, parse_seconds, parse_size
from .operators import Operators

T = TypeVar("T")
Path = str | os.PathLike[str]


class LinkOptions(TypedDict, total=False):
    """How to reach the broker. ``docs/api.md`` describes each option."""

    password: str | None
    password_file: Path | None
    ca_file: Path | None
    cert_file: Path | None
    key_file: Path | None
    tls_verify: bool | None
    heartbeat: float | None
    connect_timeout: float | None


class AgentOptions(LinkOptions, total=False):
    """What ``start`` and ``open_agent`` take. ``docs/api.md`` describes each option."""

    name: str | None
    labels: Mapping[str, str] | None
    state_dir: Path | None
    operators: Sequence[str] | Mapping[str, Sequence[str]] | None
    publish_interval: float | None
    workers: int | None
    dispatcher: Callable[[Callable[[], None]], object] | None
    goodbye_on_sigterm: bool | None
    ring_bytes: int | None
    journal_bytes: int | None
    journal_age: float | None
    sync_interval: float | None
    plugins: Sequence[str] | Mapping[str, Mapping[str, Any]] | None


class LinkSettings(NamedTuple):
    brokers: list[Broker]
    by_default: bool  # no broker was given, so this is the local hub
    credentials: Credentials
    heartbeat: float
    connect_timeout: float


class AgentSettings(NamedTuple):
    link: LinkSettings
    name: str
    labels: dict[str, str]
    state_dir: str
    operators: Operators
    publish_interval: float
    workers: int
    dispatcher: Callable[[Callable[[], None]], object] | None
    goodbye_on_sigterm: bool
    ring_bytes: int
    journal_bytes: int
    journal_age: float
    sync_interval: float
    plugins: Mapping[str, Mapping[str, Any]]


class _Reader:
    def __init__(self, given: Mapping[str, Any], known: frozenset[str]) -> None:
        for name in given.keys() - known:
            import difflib  # here, as every host would otherwise pay for it at its start

            near = difflib.get_close_matches(name, known, 1)
            raise ConfigError(
                f"there is no option {name!r}" + (f"; try {near[0]!r}" if near else "")
            )
        self._given = given

    def get(self, name: str, read: Callable[[Any], T], default: T) -> T:
        value, source = self._given.get(name), name
        if value is None:
            source = f"STAYSAIL_{name.upper()}"
            value = os.environ.get(source) or None
        try:
            return default if value is None else read(value)
        except (ValueError, TypeError) as error:
            raise ConfigError(f"{source}: {error}") from None


def _ranged(parse: Callable[[str], float], low: float, high: float, what: str) -> Any:
    def read(value: Any) -> float:
        try:
            number = parse(value) if isinstance(value, str) else value
        except (ValueError, OverflowError):
            number = math.nan
        if type(number) not in (int, float) or not low <= number <= high:
            raise ValueError(f"expected {what} from {low:,} to {high:,}, got {value!r}")
        return number

    return read


def _seconds(low: float, high: float) -> Callable[[Any], float]:
    return _ranged(parse_seconds, low, high, "seconds")  # type: ignore[no-any-return]


def _whole(parse: Callable[[str], int], low: int, high: int, what: str) -> Callable[[Any], int]:
    read = _ranged(parse, low, high, what)
    return lambda value: int(read(value))


def _flag(value: object) -> bool:
    if isinstance(value, bool):
        return value
    try:
        return parse_bool(str(value))
    except ValueError:
        raise ValueError(f"expected true or false, got {value!r}") from None


def _path(value: Path) -> str:
    if "\0" in (path := os.fsdecode(value)) or not path:
        raise ValueError("expected a path")
    try:
        return os.path.abspath(os.path.expanduser(path))  # a daemon may change its folder later
    except OSError:
        raise ValueError("the current folder is gone; give an absolute path") from None


def _password(value: object) -> Secret | None:
    if not isinstance(value, str):
        raise ValueError("expected text")
    return Secret(value)


def _labels(value: Any) -> dict[str, str]:
    if isinstance(value, str):
        pairs = [item.partition("=") for item in value.split(",") if item.strip()]
        if not all(sign for _, sign, _ in pairs):
            raise ValueError("write labels as site=ams,rack=7")
        value = {name.strip(): text.strip() for name, _, text in pairs}
    if not isinstance(value, Mapping) or len(value) > 32:
        raise ValueError("expected a mapping of at most 32 labels")
    for name, text in value.items():
        if not (isinstance(name, str) and re.fullmatch(r"[\w./-]{1,64}", name)):
            raise ValueError(f"the label {name!r} must be 1 to 64 letters, digits or _ . / -")
        if not (isinstance(text, str) and len(text) <= 256 and text.isprintable()):
            raise ValueError(f"the label {name!r} must be printable text, at most 256 characters")
    return dict(value)


def _program() -> str:
    spec = getattr(sys.modules.get("__main__"), "__spec__", None)
    script = os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0] else ""
    name = spec.name.removesuffix(".__main__") if spec else script.removesuffix(".py")
    if name == "-m":  # the module has not begun to run
        name = re.sub(r"^-\w*?m", "", sys.orig_argv[-len(sys.argv)])
    return "python" if not name or name[0] == "-" else re.sub(r"[^\w.-]", "_", name)[:60]


def _name(template: object) -> str:
    if not isinstance(template, str):
        raise ValueError("expected text")
    name = template.replace("{host}", socket.gethostname()).replace("{program}", _program())
    if not re.fullmatch(r"[\w@][\w@.:+=,/-]*", name) or len(name.encode()) > 128:
        raise ValueError(
            f"{name!r} must be 1 to 128 bytes of letters, digits and @ . : + = , / _ -, and "
            "begin with a letter or digit; {host} and {program} are filled in"
        )
    return name


def _dispatcher(value: T) -> T:
    if not callable(value):
        raise ValueError("expected a function that takes a function, such as executor.submit")
    return value


def _plugins(value: Any) -> dict[str, Mapping[str, Any]]:
    if isinstance(value, str):
        value = [name.strip() for name in value.split(",") if name.strip()]
    wanted = dict(value) if isinstance(value, Mapping) else {name: {} for name in value}
    if not all(isinstance(n, str) and isinstance(s, Mapping) for n, s in wanted.items()):
        raise ValueError("expected a list of names, or a mapping of names to their settings")
    return wanted


def default_state_dir() -> str:
    if given := os.environ.get("STAYSAIL_STATE_DIR"):
        return _path(given)
    if systemd := os.environ.get("STATE_DIRECTORY"):
        return os.path.join(_path(systemd.split(":")[0]), "staysail")
    xdg = os.environ.get("XDG_STATE_HOME", "")
    home = os.path.expanduser("~")
    if not os.path.isabs(xdg) and not os.path.isabs(home):
        return ""
    return os.path.join(xdg if os.path.isabs(xdg) else f"{home}/.local/state", "staysail")


def disabled() -> bool:
    return _Reader({}, frozenset()).get("disabled", _flag, False)


def _link(broker: str | Sequence[str] | None, options: _Reader) -> LinkSettings:
    given = _Reader({"broker": broker}, frozenset({"broker"}))
    brokers = given.get("broker", parse_brokers, list[Broker]())
    paths = ("password_file", "ca_file", "cert_file", "key_file")
    credentials = Credentials(
        options.get("password", _password, None),
        *(options.get(name, _path, "") for name in paths),  # type: ignore[arg-type]
    )._replace(tls_verify=options.get("tls_verify", _flag, True))
    if options._given.get("password") and not options._given.get("password_file"):
        credentials = credentials._replace(password_file="")  # an argument beats the environment
    if credentials.key_file and not credentials.cert_file:
        raise ConfigError("key_file needs cert_file")
    for each in brokers:
        if each.tls and credentials.cert_file and not each.user:
            raise ConfigError(
                "a client certificate needs the user that the broker takes from it, "
                f"as in {each.scheme}://USER@host"
            )
        if each.host and not each.user and (credentials.password or credentials.password_file):
            raise ConfigError("a password needs a user in the broker URL, as in amqp://USER@host")
    return LinkSettings(
        brokers or [Broker(hub_url())],
        not brokers,
        credentials,
        options.get("heartbeat", _seconds(0.05, 3600), 5.0),
        options.get("connect_timeout", _seconds(0.05, 3600), 10.0),
    )


def link_settings(broker: str | Sequence[str] | None, given: Mapping[str, Any]) -> LinkSettings:
    return _link(broker, _Reader(given, LinkOptions.__optional_keys__))


def agent_settings(broker: str | Sequence[str] | None, given: Mapping[str, Any]) -> AgentSettings:
    options = _Reader(given, AgentOptions.__optional_keys__)
    return AgentSettings(
        _link(broker, options),
        options.get("name", _name, "") or _default_name(),
        options.get("labels", _labels, {}),
        options.get("state_dir", _path, "") or default_state_dir(),
        options.get("operators", Operators, Operators(())),
        options.get("publish_interval", _seconds(0.01, 3600), 1.0),
        options.get("workers", _whole(int, 1, 256, "a number"), 4),
        options.get("dispatcher", _dispatcher, None),
        options.get("goodbye_on_sigterm", _flag, False),
        options.get("ring_bytes", _whole(parse_size, 2**14, 2**30, "bytes"), 8 * 2**20),
        options.get("journal_bytes", _whole(parse_size, 2**16, 2**36, "bytes"), 256 * 10**6),
        options.get("journal_age", _seconds(1, 10 * 365 * 86400), 7 * 86400.0),
        options.get("sync_interval", _seconds(0.01, 3600), 1.0),
        options.get("plugins", _plugins, {}),
    )


def _default_name() -> str:
    host = re.sub(r"[^\w.-]", "_", socket.gethostname())
    return f"{_program()}@{host}"
