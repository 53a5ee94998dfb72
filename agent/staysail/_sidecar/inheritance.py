"""What the sidecar was started with, and which of it the command gets."""

import contextlib
import os
from collections.abc import Collection, Mapping

_OUR_OPTIONS = "NAME PASSWORD PASSWORD_FILE CERT_FILE KEY_FILE PLUGINS CONFIG RELAY SOCKET_MODE"
_OURS = {f"STAYSAIL_{name}" for name in _OUR_OPTIONS.split()} | {
    "NOTIFY_SOCKET",
    "WATCHDOG_USEC",
    "WATCHDOG_PID",
    "CONDOR_INHERIT",
    "CONDOR_PRIVATE_INHERIT",
}


def _is_ours(name: str, value: str) -> bool:
    return name in _OURS or (name == "STAYSAIL_BROKER" and "@" in value)


def _original_environment() -> dict[str, str]:
    environment = dict(os.environ)
    # In the C locale, Python sets this for itself.
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        entries = (os.fsdecode(entry).partition("=") for entry in file.read().split(b"\0"))
        original = {name: value for name, _, value in entries if name == "LC_CTYPE"}
        environment.pop("LC_CTYPE", None)
        environment |= original
    return environment


def _passed_descriptors() -> list[int]:
    found = []
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):  # the listing's own
                if descriptor > 2 and os.get_inheritable(descriptor):
                    found.append(descriptor)
    return found


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY | os.O_NONBLOCK))
    except OSError:
        return False
    return True


class Inheritance:
    """Make it first of all. It takes what is ours out of ``os.environ``, for probes' sake too."""

    def __init__(self) -> None:
        # A closed standard stream would be the next file that anybody opens.
        while (descriptor := os.open(os.devnull, os.O_RDWR)) <= 2:
            os.set_inheritable(descriptor, True)
        os.close(descriptor)
        self.environment = _original_environment()
        self.descriptors = _passed_descriptors()
        self.terminal = _has_terminal()
        self.folder = "/"
        with contextlib.suppress(OSError):
            if os.access(here := os.getcwd(), os.X_OK):
                self.folder = here
        for name, value in self.environment.items():
            if _is_ours(name, value):
                del os.environ[name]

    def for_command(self, passed: Collection[str], added: Mapping[str, str]) -> dict[str, str]:
        environment = {
            name: value
            for name, value in self.environment.items()
            if name in passed or not (_is_ours(name, value) or name == "STAYSAIL_SOCKET")
        }
        if environment.get("LISTEN_PID") == str(os.getpid()):
            environment["LISTEN_PID"] = "self"
        return environment | dict(added)
