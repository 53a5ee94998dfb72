"""``staysail hub``: the embedded broker."""

import contextlib
from collections.abc import AsyncIterator, Iterable

import click
import trio

from .._amqp.url import UNIX, parse_brokers
from .._errors import ConfigError
from .._hub import open_hub
from . import options
from .serving import serve


def _addresses(urls: str) -> list[str]:
    brokers = parse_brokers(urls)
    if dialect := next((each.dialect for each in brokers if each.dialect), None):
        raise ConfigError(f"the hub does not speak {dialect.name}; give it an amqp:// URL")
    if any(each.tls or each.user or each.vhost for each in brokers):
        raise ConfigError("the hub has no TLS, logins or virtual hosts; use --listen HOST:PORT")
    return [each.path if each.scheme == UNIX else each.place.split("://")[1] for each in brokers]


@contextlib.asynccontextmanager
async def _urls_of_hub(addresses: list[str]) -> AsyncIterator[Iterable[str]]:
    async with open_hub(addresses) as running:
        yield running.urls


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    multiple=True,
    help="HOST:PORT, a port on loopback, or a socket's absolute path. May be repeated.",
)
@click.option("--broker", metavar="URL", help="Listen where clients of this URL will look.")
@options.as_json
def hub(listen: tuple[str, ...], broker: str | None, as_json: bool) -> None:
    """Run the embedded single-host broker, until SIGTERM or Ctrl-C.

    By default it listens on a Unix socket that only you can reach, where agents and commands look
    when they are given no broker. TCP clients are anonymous.
    """
    addresses = list(listen) or (_addresses(broker) if broker else [])
    trio.run(serve, _urls_of_hub(addresses), "listening", as_json)
