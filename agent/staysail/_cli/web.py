"""``staysail web``: the web console."""

import hashlib
import os
from importlib.util import find_spec
from typing import Any

import click
import trio

from .._errors import ConfigError
from .._runtime.options import default_state_dir, link_settings
from .._schema.text import parse_size
from .._web.access import TOKEN_VARIABLE, Access, host_name, read_token
from . import options
from .connection import roster_of
from .serving import serve

_EXTRA = ("hypercorn", "jinja2", "prometheus_client", "starlette")


def require_extra() -> None:
    """Raises ConfigError, naming what to install."""
    if missing := [name for name in _EXTRA if find_spec(name) is None]:
        raise ConfigError(
            f"the web console needs the extra `web`, and {missing[0]} is not installed; "
            "in Staysail's folder, run pip install '.[web]'"
        )


def _size(_: click.Context, __: click.Parameter, text: str | None) -> int | None:
    try:
        return None if text is None else parse_size(text)
    except (ValueError, OverflowError):
        raise click.BadParameter("expected a size such as 500MB or 2GiB") from None


def _hosts(_: click.Context, __: click.Parameter, given: tuple[str, ...]) -> frozenset[str]:
    if "" in (names := frozenset(map(host_name, given))):
        raise click.BadParameter("expected a host's name, such as console.example.org")
    return names


def _default_history(broker: str | None) -> str:
    """One folder for each broker, so that two fleets never mix."""
    if not (state_dir := default_state_dir()):
        raise ConfigError("there is no state folder to keep history in; give --history DIR")
    places = " ".join(sorted(each.place for each in link_settings(broker, {}).brokers))
    # No agent's name begins with a dot, so this cannot be mistaken for one's folder.
    return os.path.join(state_dir, ".web", hashlib.sha256(places.encode()).hexdigest()[:16])


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:8672",
    show_default=True,
    help="Or a port on loopback. Anywhere else needs a token.",
)
@click.option(
    "--token-file",
    metavar="FILE",
    help=f"Holds the token that users must give. [default: ${TOKEN_VARIABLE}, or none]",
)
@click.option("--allow-actions", is_flag=True, help="Let token holders call methods and write.")
@click.option("--anonymous-read", is_flag=True, help="On loopback, ask for the token only to act.")
@click.option(
    "--allow-host",
    metavar="NAME",
    multiple=True,
    callback=_hosts,
    help="A host name that browsers may use, besides localhost. May be repeated.",
)
@click.option(
    "--history", metavar="DIR", help="Where history is kept. [default: in the state folder]"
)
@click.option(
    "--history-age", type=options.Seconds(60), help="How long history is kept. [default: 30d]"
)
@click.option(
    "--history-bytes",
    metavar="SIZE",
    callback=_size,
    help="The most that history takes on disk. [default: 2GB]",
)
@click.option(
    "--forget-after",
    type=options.Seconds(1),
    help="How long an agent that is gone stays visible. [default: 7d]",
)
@click.option(
    "--sample-interval",
    type=options.Seconds(0.1),
    help="How often objects are read. [default: 15s]",
)
@click.option(
    "--object-bytes",
    metavar="SIZE",
    callback=_size,
    help="The most objects held in memory, packed. [default: 64MB]",
)
@click.option(
    "--max-series",
    metavar="N",
    type=click.IntRange(1),
    help="The most series of objects in /metrics. [default: 50000]",
)
@options.broker
@options.as_json
def web(
    listen: str,
    token_file: str | None,
    allow_actions: bool,
    anonymous_read: bool,
    allow_host: frozenset[str],
    history: str | None,
    broker: str | None,
    as_json: bool,
    **limits: Any,
) -> None:
    """Serve the web console, its JSON API and /metrics, until SIGTERM or Ctrl-C.

    By default it listens on loopback, asks for no token and is read-only. It speaks plain HTTP, so
    put a proxy with TLS between it and a network.
    """
    require_extra()
    from .._web.model import Settings
    from .._web.server import open_web

    access = Access(
        token=read_token(token_file),
        actions=allow_actions,
        anonymous_read=anonymous_read,
        hosts=allow_host,
    )
    roster_of(broker)  # for its check of --broker
    folder = history or _default_history(broker)
    settings = Settings(**{name: value for name, value in limits.items() if value is not None})
    trio.run(serve, open_web(listen, access, broker, folder, settings), "serving", as_json)
