"""Options that several subcommands share."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import click

from .._protocol.ledger import MAX_TIMEOUT
from .._schema.text import parse_seconds

F = TypeVar("F", bound=Callable[..., Any])


class Seconds(click.ParamType):  # type: ignore[type-arg]
    """A duration such as ``90``, ``1.5s`` or ``2h30m``."""

    name = "seconds"

    def __init__(self, low: float = 0.001, high: float = 10.0**8) -> None:
        self._low, self._high = low, high

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        try:
            seconds = parse_seconds(str(value))
        except ValueError:
            self.fail("expected a duration such as 90, 1.5s or 2h30m", param, ctx)
        if not self._low <= seconds <= self._high:
            self.fail(f"expected from {self._low:g} to {self._high:,.0f} seconds", param, ctx)
        return seconds


def pairs(_: click.Context, param: click.Parameter, given: Sequence[str]) -> dict[str, str]:
    """A callback for ``NAME=VALUE`` parameters. Its errors repeat no value: it may be a secret."""
    found: dict[str, str] = {}
    for number, item in enumerate(given, 1):
        name, sign, text = item.partition("=")
        if not (name and sign):
            raise click.BadParameter(
                f"number {number} needs a name, then =, then a value, with no space between"
            )
        if name in found:
            raise click.BadParameter(f"{name} is given twice; give it once")
        found[name] = text
    return found


def complete_agent(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from .roster import recall

    return [info.name for info in recall(ctx.params.get("broker")) if info.name.startswith(typed)]


def complete_schema(ctx: click.Context, _: click.Parameter, typed: str) -> list[str]:
    from .roster import recall

    names = {name for info in recall(ctx.params.get("broker")) for name in info.schemas}
    return sorted(name for name in names if name.startswith(typed))


broker = click.option(
    "--broker",
    metavar="URL",
    help="The broker, or several joined by commas. [default: $STAYSAIL_BROKER, or the local hub]",
)
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON Lines.")
labels = click.option(
    "--label",
    "labels",
    metavar="K=V",
    multiple=True,
    callback=pairs,
    help="Only agents with this label. May be repeated.",
)
agent = click.option(
    "--agent",
    metavar="GLOB",
    default="*",
    shell_complete=complete_agent,
    help="Only agents whose names match.",
)
key = click.option(
    "--key",
    metavar="K=V",
    multiple=True,
    callback=pairs,
    help="A part of the object's key. May be repeated.",
)
plugins = click.option(
    "--plugin", "plugins", metavar="NAME", multiple=True, help="A plugin to load. May be repeated."
)
yes = click.option("--yes", "-y", is_flag=True, help="Ask for no confirmation.")


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Several options as one, listed in this order."""

    def decorate(function: F) -> F:
        for each in reversed(decorators):
            function = each(function)
        return function

    return decorate


def timeout(default: float) -> Callable[[F], F]:
    return click.option(
        "--timeout",
        type=Seconds(high=MAX_TIMEOUT),
        default=default,
        show_default=True,
        help="How long to wait for each agent.",
    )


def accept_shared(command: click.Command) -> None:
    """Let a command take the shared options that it has no use for, so a wrapper can pass them."""
    taken = {name for param in command.params for name in param.opts}
    for name, is_flag in (("--broker", False), ("--json", True)):
        if name not in taken:
            option = click.Option([name], is_flag=is_flag, hidden=True, expose_value=False)
            command.params.append(option)
