"""The web console as one task tree: the observatory, the actions and the HTTP server."""

import contextlib
import logging
import os
import re
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from typing import Any

import trio
from hypercorn.config import Config
from hypercorn.trio import serve

from .._errors import ConfigError
from .._hub.listening import listen_on
from . import views
from .access import Access, host_name
from .actions import Actions
from .app import make_app
from .model import Settings, open_observatory
from .site import Site


@contextlib.asynccontextmanager
async def open_web(
    listen: str, access: Access, broker: str | None, folder: str, settings: Settings
) -> AsyncIterator[list[str]]:
    """Serve until the block ends, and give the URLs. Raises ConfigError."""
    address = re.sub(r"^:?(?=[0-9]+$)", "127.0.0.1:", listen)
    if not (host := host_name(address)) or not re.search(r":[0-9]+$", address):
        raise ConfigError(f"cannot listen on {listen!r}; give HOST:PORT, [IPV6]:PORT or a port")
    access.check([host])
    access = replace(access, hosts=access.hosts | {host})
    with contextlib.ExitStack() as cleanup:
        listeners = await listen_on(address, cleanup)
        access.check(each.socket.getsockname()[0] for each in listeners)
        async with open_observatory(broker, folder, settings) as seen, trio.open_nursery() as tasks:
            config, closing = Config(), trio.Event()
            config.bind = [f"fd://{os.dup(each.socket.fileno())}" for each in listeners]
            config.errorlog = logging.getLogger("staysail.web")
            config.include_server_header = False
            config.graceful_timeout = 0.2
            config.h11_max_incomplete_size = 65_536  # a key, and so a URL, can be long
            site = Site(seen, access, Actions(seen.console, tasks), views.installed())
            app: Any = make_app(site)
            await tasks.start(partial(serve, app, config, shutdown_trigger=closing.wait))
            try:
                yield [f"http://{each.url.partition('://')[2]}/" for each in listeners]
            finally:
                closing.set()
                tasks.cancel_scope.relative_deadline = 1.0
