"""``staysail set``: write properties."""

from typing import Any

import click

from . import options, orders
from .exits import Exit


@click.command("set")
@click.argument("agent", shell_complete=options.complete_agent)
@click.argument("schema", shell_complete=options.complete_schema)
@click.argument("values", metavar="NAME=VALUE...", nargs=-1, callback=options.pairs)
@orders.shared_options
def set_(**given: Any) -> Exit:
    """Write properties of an object of the class SCHEMA, all or none.

    A lone object needs no --key. If AGENT is a glob, the targets are listed and need a
    confirmation or --yes. Exit status 4 means that they may or may not have been written.
    """
    if not (given["values"] or given["files"] or given["asked"]):
        raise click.UsageError("give at least one NAME=VALUE")
    return orders.carry_out(method=None, **given)
