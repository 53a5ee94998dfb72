"""``staysail condor``. A subcommand is a module of its own, and one line in ``COMMANDS``."""

import click

from ..groups import LazyGroup

COMMANDS: dict[str, tuple[str, str]] = {
    "build-plugin": ("build_plugin:build_plugin", "Compile the plugin that the daemons load."),
    "config": ("config:config", "Print the lines that put the sidecar under condor_master."),
    "diagnose": ("diagnose:diagnose", "Name the incidents in daemon logs."),
    "queue": ("queue:queue", "Read a job queue's file, with no schedd."),
    "repair": ("repair:repair", "Hold, remove or edit jobs while the schedd is down."),
    "safe-mode": ("safe_mode:safe_mode", "Restart the schedd with nothing allowed to run."),
}


@click.group(cls=LazyGroup, package=__name__, table=COMMANDS)
def condor() -> None:
    """Set up and examine an HTCondor pool."""
