"""What ``call`` and ``set`` read from files, stdin and the person at the terminal."""

import getpass
import os
import sys

import click

from .._errors import InvalidValueError
from .._protocol.packing import MAX_MESSAGE_BYTES
from . import output


def has_terminal() -> bool:
    return sys.stdin is not None and os.isatty(0)


def read_value(name: str, path: str) -> str:
    """A file's text, or with ``-`` stdin's, less the line ending that an editor adds."""
    # The errors leave the path out: it may be the secret itself, given here by mistake.
    try:
        with open(
            0 if path == "-" else os.path.expanduser(path), "rb", closefd=path != "-"
        ) as file:
            data = file.read(MAX_MESSAGE_BYTES + 1)
        if len(data) > MAX_MESSAGE_BYTES:
            raise InvalidValueError(f"the file for {name} is too large to send")
        text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    except OSError as error:
        raise InvalidValueError(f"cannot read the file for {name}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidValueError(
            f"the file for {name} is not UTF-8; save it so, with bytes as base64"
        ) from None
    return text[:-2] if text.endswith("\r\n") else text.removesuffix("\n")


def ask_value(name: str) -> str:
    try:
        return getpass.getpass(f"{output.escape(name)}: ", sys.stderr)
    except EOFError:
        raise click.Abort from None


def confirm(question: str) -> bool:
    # Not click's, which writes a part of its prompt to stdout.
    output.aside(f"{question} [y/N] ", end="")
    return sys.stdin.buffer.readline().strip().lower() in (b"y", b"yes")
