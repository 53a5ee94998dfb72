"""The ``staysail`` command.

A subcommand is a click command in a module of its own, and one line in ``COMMANDS``. It returns
its exit status, or None for 0, and lets expected errors rise to ``main``.
"""

import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

import click

from .._errors import StaysailError
from .._version import VERSION
from . import output
from .exits import Exit, status_of
from .groups import LazyGroup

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
    "sidecar": ("sidecar:sidecar", "Run the agent as its own process, beside or above a daemon."),
    "emit": ("emit:emit", "Send an event from a script through the sidecar."),
    "outage": ("outage:outage", "Test a daemon against broker outages."),
    "web": ("web:web", "Serve the web console, with history and /metrics."),
    "condor": ("condor:condor", "Set up and examine an HTCondor pool."),
}


@click.group(
    cls=LazyGroup,
    package=__name__,
    table=COMMANDS,
    context_settings={"help_option_names": ["-h", "--help"]},
)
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
