"""``staysail run``: become a Python daemon that loads the agent before its own code."""

import contextlib
import json
import logging
import os
import re
import shutil
import signal
import sys
from collections.abc import Sequence

import click

from .._errors import ConfigError
from .._hosting.plugin import locate
from .._runtime.options import agent_settings, disabled
from . import options

_PRELOAD = os.path.join(os.path.dirname(os.path.abspath(__file__)), "preload")
_PYTHON = re.compile(r"(python|pypy)[\d.]*")
_LEVELS = ("debug", "info", "warning", "error", "critical")


def _interpreter_arguments(program: str, arguments: Sequence[str]) -> Sequence[str]:
    """What Python will be given, if the program is Python or a script that names it."""
    words = [program, *arguments]
    with contextlib.suppress(OSError), open(program, "rb") as file:
        if file.read(2) == b"#!":
            words = os.fsdecode(file.readline(256)).split()
    for index, word in enumerate(words):
        if _PYTHON.fullmatch(os.path.basename(word)):
            return words[index + 1 :]
    return []


def _check_flags(arguments: Sequence[str]) -> None:
    rest = iter(arguments)
    for word in rest:
        flags = re.match(r"-(?!-)([^cmWX]*)([cmWX]?)(.*)", word)
        if flags is None:
            return
        for flag in set(flags[1]) & set("IES"):
            raise ConfigError(
                f"Python's -{flag} keeps the agent from loading; drop it, call staysail.start() "
                "in the daemon, or use `staysail sidecar`"
            )
        if flags[2] in ("c", "m"):
            return
        if flags[2] and not flags[3]:
            next(rest, None)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", metavar="-- COMMAND...", nargs=-1, required=True, type=click.UNPROCESSED)
@options.broker
@click.option("--name", metavar="NAME", help="The agent's name. [default: PROGRAM@HOST]")
@options.plugins
@click.option(
    "--log-events",
    type=click.Choice(_LEVELS, case_sensitive=False),
    help="Emit the daemon's log records from this level up as events.",
)
def run(
    command: tuple[str, ...],
    broker: str | None,
    name: str | None,
    plugins: tuple[str, ...],
    log_events: str | None,
) -> None:
    """Run an unmodified Python daemon with an agent in it: staysail run -- python app.py

    The daemon keeps this process, with its own arguments, signals and exit status. The agent's
    other options come from STAYSAIL_* variables.
    """
    program = shutil.which(command[0])
    if program is None:
        raise ConfigError(f"{command[0]} is not a program that can be run; try `python SCRIPT`")
    environment = dict(os.environ)
    if not disabled():
        given = {"name": name, "plugins": list(plugins) or None}
        for plugin in agent_settings(broker, given).plugins:
            locate(plugin)
        _check_flags(_interpreter_arguments(program, command[1:]))
        orders = {
            "broker": broker,
            "options": given,
            "log_level": log_events and logging.getLevelNamesMapping()[log_events.upper()],
            "had_path": "PYTHONPATH" in environment,
            "python": sys.implementation.cache_tag,
            "path": sys.path[not sys.flags.safe_path :],
        }
        path = os.pathsep.join(filter(None, [_PRELOAD, environment.get("PYTHONPATH")]))
        environment |= {"_STAYSAIL_RUN": json.dumps(orders), "PYTHONPATH": path}
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execve(program, command, environment)
    except OSError as error:
        raise ConfigError(f"cannot run {program}: {error.strerror}") from None
