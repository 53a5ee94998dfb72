"""``python -m staysail._hub ADDRESS...``: a bare hub that prints its URLs once it is ready."""

import signal
import sys

import trio

from .._errors import ConfigError
from .server import open_hub


async def _serve(addresses: list[str]) -> None:
    with trio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async with open_hub(addresses) as hub:
            print("\n".join(hub.urls), flush=True)
            await anext(signals)


if __name__ == "__main__":
    try:
        trio.run(_serve, sys.argv[1:])
    except ConfigError as error:
        print(error, file=sys.stderr)
        sys.exit(2)
