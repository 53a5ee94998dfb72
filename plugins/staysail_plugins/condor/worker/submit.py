"""The task that submits a job.

The bindings take only a submit description, which is a language that can read files, run commands
and expand macros. So the caller writes none of it: the commands are ours, and each value is one
line with its dollars escaped.
"""

import os
import re
from typing import Any

from .accounts import become
from .bindings import htcondor2
from .channel import Channel, Failure
from .contact import approach
from .jobs import old_syntax, parse

_UNIVERSES = {5: "vanilla", 7: "scheduler", 9: "grid", 10: "java", 11: "parallel", 12: "local"}
#: Attributes that other defaults depend on, so they have to go in as commands.
_TEXT_COMMANDS = {
    "cmd": "executable",
    "iwd": "initialdir",
    "out": "output",
    "err": "error",
    "in": "input",
    "userlog": "log",
    "gridresource": "grid_resource",
    "shouldtransferfiles": "should_transfer_files",
    "whentotransferoutput": "when_to_transfer_output",
}
_MACRO = re.compile(r"\$(?=\w*\()")
_QUOTE = "'"
#: Errors of the bindings that come before the commit.
_UNCOMMITTED = ("Failed to connect", "Failed to create", "Failed to send")


def _describe(literals: dict[str, Any], expressions: dict[str, str]) -> dict[str, str]:
    commands = {"should_transfer_files": "NO"}
    for name, value in literals.items():
        if command := _TEXT_COMMANDS.get(name.lower()):
            if not isinstance(value, str) or value != value.strip() or value.endswith("\\"):
                cause = "expected text with no space at either end, and no backslash at the last"
                raise Failure("bad-argument", f"{name}: {cause}")
            commands[command] = value
        elif name.lower() == "jobuniverse":
            if value not in _UNIVERSES:
                raise Failure("bad-argument", f"{name}: expected one of {list(_UNIVERSES)}")
            commands["universe"] = _UNIVERSES[value]
        elif name.lower() == "jobstatus":
            if value not in (1, 5):
                raise Failure("bad-argument", f"{name}: a job begins as 1 (idle) or 5 (held)")
            commands["hold"] = str(value == 5)
        elif name.lower() == "args":
            # The bindings always set Arguments, which hides Args. Args has no quoting.
            words = [
                f"'{w.replace(_QUOTE, _QUOTE * 2)}'" if _QUOTE in w else w
                for w in str(value).split()
            ]
            commands.setdefault(_command("Arguments"), old_syntax(name, " ".join(words)))
        else:
            commands[_command(name)] = old_syntax(name, value)
    for name, text in expressions.items():
        commands[_command(name)] = old_syntax(name, parse(name, text))
    # The bindings would look for it in the current folder.
    commands["executable"] = os.path.join(commands["initialdir"], commands["executable"])
    return commands


def _escaped(commands: dict[str, str]) -> Any:
    description = htcondor2.Submit({n: _MACRO.sub("$(DOLLAR)", v) for n, v in commands.items()})
    for name, value in commands.items():
        if description.expand(name) != value:
            raise Failure(
                "bad-argument", f"{name.removeprefix('MY.')}: HTCondor would expand a $ in it"
            )
    return description


def _command(name: str) -> str:
    return "requirements" if name.lower() == "requirements" else f"MY.{name}"


def submit(
    channel: Channel,
    address: str | None,
    user: str,
    allowed: list[str],
    literals: dict[str, Any],
    expressions: dict[str, str],
) -> str:
    commands = _describe(literals, expressions)
    become(channel, user, allowed)
    description = _escaped(commands)
    schedd = htcondor2.Schedd(approach(channel, "schedd", address, "WRITE"))
    try:
        return f"{schedd.submit(description, count=1).cluster()}.0"
    except htcondor2.HTCondorException as error:
        message = " ".join(str(error).split())[:1000]
        # A commit that the schedd refuses comes with its reason, and a lost one with none.
        if message.startswith(_UNCOMMITTED) or "SCHEDD:" in message:
            raise Failure("not-submitted", message) from None
        raise
