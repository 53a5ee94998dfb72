"""Writes that a crash cannot leave half done."""

import contextlib
import errno
import os
import stat
import tempfile
from collections.abc import Iterable, Iterator


def sync_folder(path: str) -> None:
    """Make the name ``path`` last."""
    descriptor = os.open(os.path.dirname(path), os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _imitate(descriptor: int, model: str) -> None:
    status = os.stat(model)
    os.fchown(descriptor, status.st_uid, status.st_gid)
    os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
    try:
        names = os.listxattr(model)
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return
    for name in names:  # ACLs and SELinux labels
        with contextlib.suppress(PermissionError):
            os.setxattr(descriptor, name, os.getxattr(model, name))


@contextlib.contextmanager
def staged(path: str, pieces: Iterable[bytes], model: str | None) -> Iterator[str]:
    """A synced file to rename to ``path``, with the owner and mode of ``model``, or else 0644."""
    folder, name = os.path.split(path)
    # HTCondor reads no configuration from a name that begins with a dot or ends with a tilde.
    descriptor, temporary = tempfile.mkstemp("~", f".{name}.staysail-", folder)
    try:
        try:
            for piece in pieces:
                while piece:
                    piece = piece[os.write(descriptor, piece) :]
            if model:
                _imitate(descriptor, model)
            else:
                os.fchmod(descriptor, 0o644)
            os.fsync(descriptor)
        finally:
            # Before the rename: a descriptor that is open for writing would look like a schedd's.
            os.close(descriptor)
        yield temporary
    finally:
        with contextlib.suppress(OSError):
            os.unlink(temporary)


def write(path: str, pieces: Iterable[bytes], model: str | None) -> None:
    with staged(path, pieces, model) as temporary:
        os.rename(temporary, path)
    sync_folder(path)
