"""``staysail call``: run a method."""

from typing import Any

import click

from . import options, orders
from .exits import Exit


@click.command()
@click.argument("agent", shell_complete=options.complete_agent)
@click.argument("schema", shell_complete=options.complete_schema)
@click.argument("method")
@click.argument("values", metavar="[NAME=VALUE]...", nargs=-1, callback=options.pairs)
@orders.shared_options
def call(**given: Any) -> Exit:
    """Run METHOD on an object of the class SCHEMA, at most once.

    A lone object needs no --key. If AGENT is a glob, the targets are listed and need a
    confirmation or --yes. Exit status 4 means that the method may or may not have run.
    """
    return orders.carry_out(**given)
