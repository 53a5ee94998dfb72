"""A group of commands that imports only the one that is run."""

import importlib
from collections.abc import Mapping
from typing import Any

import click
from click.shell_completion import CompletionItem

from . import options, wording


class LazyGroup(click.Group):
    """*table* gives each command's ``module:name`` within *package*, and its summary."""

    def __init__(self, *, package: str, table: Mapping[str, tuple[str, str]], **rest: Any) -> None:
        super().__init__(**rest)
        self._package, self._table = package, table

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self._table)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._table:
            if ctx.resilient_parsing:
                return None
            near = wording.nearest(cmd_name, self._table)
            ctx.fail(f"there is no command {cmd_name}" + (f"; try {near}" if near else ""))
        path, _, name = self._table[cmd_name][0].partition(":")
        command: click.Command = getattr(importlib.import_module(f"{self._package}.{path}"), name)
        # A group would swallow them, and its subcommand would run without.
        if not isinstance(command, click.Group):
            options.accept_shared(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in self._table.items()])

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        return click.Command.shell_complete(self, ctx, incomplete) + [
            CompletionItem(name, help=summary)
            for name, (_, summary) in self._table.items()
            if name.startswith(incomplete)
        ]
