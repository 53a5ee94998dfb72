"""The option that ``queue`` and ``repair`` share."""

import click

constraint_option = click.option(
    "--constraint",
    metavar="EXPR",
    multiple=True,
    help="Only jobs for which this ClassAd expression is true. Several must all be.",
)
