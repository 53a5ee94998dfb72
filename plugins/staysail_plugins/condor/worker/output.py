"""The task that reads a piece of a job's file, as the job's owner."""

import base64
import os
import stat

from .accounts import become
from .channel import Channel, Failure


def read(
    channel: Channel,
    user: str,
    allowed: list[str],
    path: str,
    start: int,
    end: int | None,
    most: int,
) -> str:
    become(channel, user, allowed)
    try:
        # Before, since merely opening a FIFO wakes its writer; after, since names can be swapped.
        _check(os.lstat(path), path, user)
        flags = os.O_RDONLY | os.O_NONBLOCK | os.O_NOCTTY | os.O_NOFOLLOW
        with open(os.open(path, flags), "rb") as file:
            _check(info := os.fstat(file.fileno()), path, user)
            first, last, _ = slice(start, end).indices(info.st_size)
            data = os.pread(file.fileno(), max(0, min(last - first, most)), first)
    except OSError as error:
        raise Failure("unreadable", f"{user} cannot read {path}: {error.strerror}") from None
    return base64.b64encode(data).decode()


def _check(info: os.stat_result, path: str, user: str) -> None:
    if not stat.S_ISREG(info.st_mode):
        raise Failure("not-a-job-file", f"{path} is not a regular file")
    if info.st_uid != os.getuid():
        raise Failure("not-a-job-file", f"{path} does not belong to {user}")
