"""Data goes to stdout and everything else to stderr, a line at a time, with no buffer.

Whatever is written here is escaped here, so no caller can forget to.
"""

import contextlib
import json
import logging
import os
import re
import select
import sys
from collections.abc import Mapping
from typing import Any

from .._schema.text import printable, to_json

_PASSWORD = re.compile(r"(://[^/:@\s]*):\S*@")
# ASCII only, which also escapes C1 and bidirectional controls.
_encode = json.JSONEncoder(allow_nan=False, default=to_json).encode


def escape(text: str) -> str:
    """Make text safe for a terminal, keeping all of it."""
    return printable(text, sys.maxsize)


def _send(descriptor: int, text: str) -> None:
    data = text.encode(getattr(sys.stdout, "encoding", "utf-8"), "backslashreplace")
    while data:
        try:
            data = data[os.write(descriptor, data) :]
        except BlockingIOError:  # another process has made the descriptor non-blocking
            select.select([], [descriptor], [])


class _Stdout:
    """Never raises, so that losing the output cannot hide the outcome of an order."""

    def __init__(self) -> None:
        # With no stdout at start, descriptor 1 will be the next file or socket that is opened.
        self.closed = sys.stdout is None
        self.failed = self.writing = False

    def write(self, text: str) -> bool:
        """For text that is escaped already. False if it could not be written."""
        if self.closed:
            return False
        try:
            self.writing = True
            _send(1, text)
            self.writing = False
        except OSError as error:
            self.writing, self.closed = False, True
            if not isinstance(error, BrokenPipeError):
                self.failed = True
                notice(f"cannot write the output: {error.strerror}")
        return not self.closed

    def flush(self) -> None:
        pass

    def isatty(self) -> bool:
        return not self.closed and os.isatty(1)

    def abandoned(self) -> bool:
        """Whether the reader has gone. A follower with nothing to write would never notice."""
        poll = select.poll()
        poll.register(1, 0)
        self.closed |= bool(poll.poll(0))
        return self.closed


stdout = _Stdout()


def line(text: str = "") -> bool:
    """Print data. False once nobody is reading."""
    return stdout.write(f"{escape(text)}\n")


def json_line(record: Mapping[str, Any]) -> bool:
    """Print a record of plain values. False once nobody is reading."""
    try:
        text = _encode(record)
    except ValueError:  # an infinity or a NaN, for which the encoder has no hook
        text = _encode(to_json(record))
    return stdout.write(f"{text}\n")


def aside(text: str, end: str = "\n") -> None:
    """Print to stderr as it is."""
    if sys.stderr is not None:
        with contextlib.suppress(OSError):
            _send(2, escape(_PASSWORD.sub(r"\1@", text)) + end)


def notice(text: str) -> None:
    aside(f"staysail: {text}")


class Notices(logging.Handler):
    """Passes the library's log to stderr."""

    def emit(self, record: logging.LogRecord) -> None:
        for text in self.format(record).split("\n") if record.exc_info else [record.getMessage()]:
            notice(text)
