"""``staysail emit``: send an event or an object update through the sidecar's socket."""

import json
import math
import os
import socket
import sys
from collections.abc import Iterable, Iterator
from typing import Any

import click

from .._errors import InvalidValueError, OutcomeUnknownError, UnreachableError
from .._schema.model import SEVERITIES
from .._schema.values import INT_MAX, INT_MIN
from .._sidecar.inlet import default_socket
from .._sidecar.inlet_requests import VERSION
from . import options, output
from .exits import Exit


def _typed(given: dict[str, str]) -> dict[str, Any]:
    values = {}
    for name, text in given.items():
        if f"{name}:" in given:
            raise InvalidValueError(f"{name} is given twice; give it once")
        try:
            value = json.loads(text)
        except (ValueError, RecursionError):
            if name.endswith(":"):
                raise InvalidValueError(f"what follows {name}= is not JSON") from None
            value = text
        if not name.endswith(":"):
            whole = isinstance(value, int) and INT_MIN <= value <= INT_MAX
            number = whole or (isinstance(value, float) and math.isfinite(value))
            # 007 and 1.10 would not come out as they went in, so they stay text.
            value = value if number and json.dumps(value) == text else text
        values[name.removesuffix(":")] = value
    return values


def _exchange(path: str, lines: Iterable[tuple[int, bytes]], timeout: float) -> Iterator[Any]:
    with socket.socket(socket.AF_UNIX) as link:
        link.settimeout(timeout)
        try:
            link.connect(path)
        except OSError as error:
            raise UnreachableError(
                "no-sidecar",
                f"no sidecar answers on {path}: {error.strerror or error}. Start `staysail "
                "sidecar`, or name its socket with --socket or STAYSAIL_SOCKET",
            ) from None
        with link.makefile("rb") as replies:
            for number, line in lines:
                what = f"line {number}" if number else "the request"
                try:
                    link.sendall(line.rstrip(b"\n") + b"\n")
                    reply = json.loads(replies.readline())
                except (OSError, ValueError):
                    text = f"{what} was sent, and the sidecar did not acknowledge it"
                    raise OutcomeUnknownError("no-answer", text) from None
                if not (isinstance(reply, dict) and reply.get("v") == VERSION and "ok" in reply):
                    text = f"{what} was sent, and the answer on {path} is not in version {VERSION}"
                    raise OutcomeUnknownError("bad-reply", f"{text} of the sidecar's protocol")
                yield number, reply


@click.command()
@click.argument("schema")
@click.argument("values", metavar="[NAME=VALUE]...", nargs=-1, callback=options.pairs)
@click.option(
    "--severity", type=click.Choice(SEVERITIES), help="The event's severity. [default: info]"
)
@click.option("--object", "is_object", is_flag=True, help="Update an object; --key implies it.")
@options.key
@click.option("--delete", is_flag=True, help="Delete the object.")
@click.option(
    "--socket",
    "path",
    metavar="PATH",
    help="The sidecar's socket. [default: $STAYSAIL_SOCKET, or sidecar.sock beside the hub's]",
)
@click.option(
    "--timeout",
    type=options.Seconds(),
    default=10,
    show_default=True,
    help="How long to wait for each acknowledgement.",
)
@options.as_json
def emit(
    schema: str,
    values: dict[str, str],
    severity: str | None,
    is_object: bool,
    key: dict[str, str],
    delete: bool,
    path: str | None,
    timeout: float,
    as_json: bool,
) -> Exit:
    """Send an event through the sidecar: staysail emit acme.backup_done files=120 host=db1

    A value that reads back unchanged as a number, true or false is one, and the rest is text.
    NAME:=JSON gives any other value. With - as SCHEMA, stdin holds requests as JSON Lines.
    """
    is_object = is_object or delete or bool(key)
    if schema == "-" and (values or severity or is_object):
        raise click.UsageError("with -, everything comes from stdin")
    if is_object and severity:
        raise click.UsageError("only an event has a severity")
    request: dict[str, Any] = {"event": schema, "severity": severity or "info"}
    if is_object:
        request = {"object": schema, "key": _typed(key), "delete": delete}
    lines: Iterable[tuple[int, bytes]]
    if schema == "-":
        lines = ((n, line) for n, line in enumerate(sys.stdin.buffer, 1) if line.strip())
    else:
        lines = [(0, json.dumps({"v": VERSION, **request, "values": _typed(values)}).encode())]
    path, status = path or os.environ.get("STAYSAIL_SOCKET") or default_socket(), Exit.DONE
    for number, reply in _exchange(path, lines, timeout):
        where = f"line {number}: " if number else ""
        if as_json:
            output.json_line(reply)
        if not reply["ok"]:
            error = reply["error"]
            output.notice(f"{where}{error['message']}")
            status = max(status, Exit.USAGE if error["code"] == "bad-request" else Exit.FAILED)
        elif reply.get("synced") is False:
            output.notice(f"{where}the sidecar has the event, but could not write it to its disk")
    return status
