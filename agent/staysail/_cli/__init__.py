"""The ``staysail`` command.

A subcommand is a click command in a module of its own, and one line in ``COMMANDS``. It returns
its exit status, or None for 0, and lets expected errors rise to ``main``.
"""

import difflib
import importlib
import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

import click
from click.shell_completion import CompletionItem

from .._errors import StaysailError
from .._version import VERSION
from . import options, output
from .exits import Exit, status_of

#: The summaries are here so that ``--help`` and completion import no subcommand.
COMMANDS = {
    "demo": ("demo:demo", "Take a short tour, with real processes and a real outage."),
    "hub": ("hub:hub", "Run the embedded single-host broker."),
    "agents": ("agents:agents", "Show who is there, and who should be."),
    "schema": ("schema:schema", "Describe classes, events and methods."),
    "get": ("get:get", "Show objects, or watch them change."),
    "call": ("call:call", "Run a method on one agent or many."),
    "set": ("set:set_", "Write properties on one agent or many."),
    "events": ("events:events", "Follow events."),
    "status": ("status:status", "Check this host's agents and journals, with no broker."),
    "run": ("run:run", "Load the agent into an unmodified Python daemon."),
    "emit": ("emit:emit", "Send an event from a script through the sidecar."),
    "outage": ("outage:outage", "Test a daemon against broker outages."),
}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            near = difflib.get_close_matches(cmd_name, COMMANDS, 1)
            ctx.fail(f"there is no command {cmd_name}" + (f"; try {near[0]}" if near else ""))
        module, _, name = COMMANDS[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        options.accept_shared(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return click.Command.shell_complete(self, ctx, incomplete) + [
            CompletionItem(name, help=summary)
            for name, (_, summary) in COMMANDS.items()
            if name.startswith(incomplete)
        ]


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(VERSION, message="staysail %(version)s")
def _staysail() -> None:
    """Manage daemons over AMQP 1.0.

    After any command, --broker URL picks the broker and --json prints JSON Lines.

    \b
    Exit status: 0 done, 1 refused, failed or something found, 2 bad usage or
    input, 3 broker or agent not reached, 4 outcome unknown.
    """


def _explain_usage(error: click.UsageError) -> None:
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        error.show()
    elif isinstance(error, click.NoSuchOption) and error.option_name in ("--broker", "--json"):
        output.notice(f"put {error.option_name} after the command's name")
    else:
        output.notice(error.format_message())
        if error.ctx:
            output.aside(f"Try '{error.ctx.command_path} --help'.")


def _run(arguments: Sequence[str] | None) -> int:
    try:
        return int(_staysail.main(arguments, "staysail", standalone_mode=False) or Exit.DONE)
    except click.UsageError as error:
        _explain_usage(error)
        return Exit.USAGE
    except click.ClickException as error:
        output.notice(error.format_message())
        return error.exit_code
    except StaysailError as error:
        output.notice(str(error))
        return status_of(error)
    except (click.Abort, KeyboardInterrupt):
        output.notice("interrupted")
        return Exit.FAILED


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    """Run the command, and exit with its status."""
    logging.getLogger("staysail").addHandler(output.Notices(logging.WARNING))
    status = _run(arguments)
    sys.exit(max(status, Exit.FAILED) if output.stdout.failed else status)
