"""A program that takes ``FILE ARGUMENT...``, and becomes ``staysail ARGUMENT... 2>>FILE``.

condor_master gives its children /dev/null, so a sidecar that cannot start would never say why. A
shell's redirection will not do: root must follow no link in a folder of the condor user's.

Sites' configuration names this module, so it can never move or take other arguments.
"""

import contextlib
import os
import stat
import sys

#: A larger file is set aside at the start, as FILE.old.
MAX_BYTES = 10_000_000
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


def _is_usable(found: os.stat_result) -> bool:
    ours = stat.S_ISREG(found.st_mode) and found.st_uid == os.geteuid() and found.st_nlink == 1
    return ours and found.st_size < MAX_BYTES


def open_log(path: str) -> int:
    """Raises OSError."""
    with contextlib.suppress(FileNotFoundError):
        if _is_usable(before := os.lstat(path)):
            if os.path.samestat(before, os.fstat(log := os.open(path, _FLAGS))):
                return log
            os.close(log)
        os.replace(path, f"{path}.old")
    return os.open(path, _FLAGS | os.O_CREAT | os.O_EXCL, 0o644)


def main(path: str, *arguments: str) -> None:
    # A full disk is when the sidecar is needed most, with a log or without.
    with contextlib.suppress(OSError):
        os.dup2(open_log(path), 2)
    os.execv(sys.executable, [sys.executable, "-P", "-m", "staysail", *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
