"""``staysail condor``. A subcommand is a module of its own, and one line in ``COMMANDS``."""

import click

from ..groups import LazyGroup

COMMANDS: dict[str, tuple[str, str]] = {
    "build-plugin": ("build_plugin:build_plugin", "Compile the plugin that the daemons load."),
}


@click.group(cls=LazyGroup, package=__name__, table=COMMANDS)
def condor() -> None:
    """Set up and examine an HTCondor pool."""
