"""Addresses that stay ours while nothing serves them."""

import shutil
import socket
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._journal.orphans import discard_rings

LOOPBACK = "127.0.0.1"


def reserve_port() -> socket.socket:
    """Bound and not listening, it refuses callers and keeps others from being given its port."""
    reservation = socket.socket()
    reservation.bind((LOOPBACK, 0))
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    return reservation


@contextmanager
def short_folder() -> Iterator[Path]:
    """A private folder whose path leaves room for a socket's name, which pytest's do not."""
    folder = tempfile.mkdtemp(prefix="ss-", dir="/tmp")
    try:
        yield Path(folder)
    finally:
        discard_rings(folder)
        shutil.rmtree(folder, ignore_errors=True)
