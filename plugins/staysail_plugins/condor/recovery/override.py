"""Safe mode's lines in HTCondor's configuration: adding them, checking them, taking them out.

They are all the state that it has. Every later version must find and remove today's.
"""

import os
import re
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from staysail import FailedError

from ..knobs import words
from . import files
from .tools import Setting, Tools

MARK = "STAYSAIL_SAFE_MODE"
LIMITS = {
    "MAX_JOBS_RUNNING": "0",  # whatever has a shadow
    "START_LOCAL_UNIVERSE": "false",
    "START_SCHEDULER_UNIVERSE": "false",
    "GRIDMANAGER": "",  # the grid universe has no switch, and does nothing without this program
}
_FILE = "zzzz-staysail-safe-mode.conf"
VERSION = 1
_HEAD = "# Begin of Staysail's safe mode, version "
_BEGIN = f"{_HEAD}{VERSION}. `staysail condor safe-mode off` removes it."
_END = "# End of Staysail's safe mode."
_BLOCK = re.compile(
    rf"(?:\n\n|\r\n\r\n)?{re.escape(_BEGIN)}.*?{re.escape(_END)}(\r?\n)?".encode(), re.S
)


def leaks(settings: Mapping[str, Setting]) -> list[str]:
    """The settings that would let something run."""
    return [
        f"{name} is {settings[name].value or 'empty'} ({settings[name].origin or 'not set'})"
        for name, wanted in LIMITS.items()
        if settings[name].value.lower() != wanted
    ]


def _block() -> bytes:
    settings = {MARK: datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ"), **LIMITS}
    # With the prefix they win over the plain names, wherever and whenever those are set.
    lines = [f"SCHEDD.{name} = {value}".rstrip() for name, value in settings.items()]
    # The blank line ends a last line that has no newline, or that ends in a backslash.
    return "\n".join(["", "", _BEGIN, *lines, _END, ""]).encode()


def _places(tools: Tools) -> Iterator[str]:
    """A file of our own if HTCondor reads a folder, and failing that the end of its last file."""
    folders = words(tools.values("LOCAL_CONFIG_DIR")["LOCAL_CONFIG_DIR"])
    for folder in [each for each in folders if os.path.isdir(each)][-1:]:
        yield os.path.join(folder, _FILE)
    yield from tools.files()[-1:]


def _add(path: str) -> None:
    path = os.path.realpath(path)
    if os.path.exists(path):
        files.write(path, [Path(path).read_bytes(), _block()], path)
    else:
        files.write(path, [_block()], None)


def _strip(path: str) -> None:
    path = os.path.realpath(path)
    text = Path(path).read_bytes()
    # Lines that have been added after the block must not be joined to the one before it.
    rest = _BLOCK.sub(
        lambda m: b"\n" * (m.end() < len(text) and not text[: m.start()].endswith(b"\n")), text
    )
    if not rest and os.path.basename(path) == _FILE:
        os.unlink(path)
        files.sync_folder(path)
    elif rest != text:
        files.write(path, [rest], path)


def install(tools: Tools) -> bool:
    """Whether anything had to change. If the lines cannot take effect, none is left behind."""
    settings = tools.settings(MARK, *LIMITS)
    if settings[MARK].value and not leaks(settings):
        return False
    causes = []
    for path in _places(tools):
        try:
            _add(path)
        except OSError as error:
            causes.append(f"cannot write {path}: {error.strerror}")
            continue
        effective = False
        try:
            settings = tools.settings(MARK, *LIMITS)
            effective = bool(settings[MARK].value) and not leaks(settings)
        finally:
            if not effective:
                _strip(path)
        if effective:
            return True
        causes.append(f"despite {path}, {', '.join(leaks(settings)) or 'it is not read'}")
    cause = "; ".join(causes) or "HTCondor reads no file"
    raise FailedError("no-safe-mode", f"safe mode was not turned on: {cause}")


def _check_version(path: str) -> None:
    """A later version may have changed more than its lines, and only it can undo that."""
    for number in re.findall(rf"(?m)^{_HEAD}(\d{{1,9}})".encode(), Path(path).read_bytes()):
        if int(number) > VERSION:
            cause = f"{path} has version {int(number)} of its lines, from a newer Staysail"
            raise FailedError("still-on", f"safe mode is still on: {cause}; turn it off with that")


def remove(tools: Tools) -> None:
    paths = tools.files()
    try:
        for path in paths:
            _check_version(path)
        for path in paths:
            _strip(path)
    except OSError as error:
        message = f"safe mode is still on: cannot change {path}: {error.strerror}"
        raise FailedError("no-access", message) from None
    if (mark := tools.settings(MARK)[MARK]).value:
        message = f"safe mode is still on: remove its edited lines by hand, at {mark.origin}"
        raise FailedError("still-on", message)
