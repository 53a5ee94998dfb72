"""Reads back what we packed ourselves."""

from typing import Any

import msgpack

from ..._protocol.packing import _any


def unpack_trusted(data: bytes) -> Any:
    """Without the wire's checks of size and depth, which it has passed once. Much faster."""
    return msgpack.unpackb(data, ext_hook=_any, timestamp=3)
