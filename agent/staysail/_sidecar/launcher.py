"""Becomes the command. Run as a script, with no site packages: REPORT PARENT GROUP CWD ARGV...

These steps belong between fork and exec, where a process with threads cannot safely run Python.
A folder or program on a dead mount also hangs only this process, and not the sidecar. A failure
is written to the descriptor REPORT, which a successful exec closes.
"""

import ctypes
import os
import sys

TYPE_CHECKING = False  # importing typing would cost 10 ms at each start
if TYPE_CHECKING:
    import signal
else:
    import _signal as signal  # without the enums, which would double the time that this takes

_PR_SET_PDEATHSIG = 1


def _environment(prefix: bytes = b"_STAYSAIL_") -> dict[bytes, bytes]:
    """It comes wrapped, so that LD_PRELOAD and the like act on the command and not on us."""
    found = {n.removeprefix(prefix): v for n, v in os.environb.items() if n.startswith(prefix)}
    for name in (b"LISTEN_PID", b"WATCHDOG_PID"):
        if found.get(name) == b"self":
            found[name] = b"%d" % os.getpid()
    return found


def _become(report: int, parent: int, own_group: bool, folder: str, argv: list[str]) -> None:
    os.set_inheritable(report, False)
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, *map(ctypes.c_ulong, (signal.SIGKILL, 0, 0, 0)))
    if os.getppid() != parent:
        os._exit(126)
    if own_group:
        os.setpgid(0, 0)
    step, missing = f"cannot enter the folder {folder}", 126
    try:
        if folder:
            os.chdir(folder)
        step, missing = f"cannot run {argv[0]}", 127
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, ())
        os.execvpe(argv[0], argv, _environment())
    except OSError as error:
        os.write(report, os.fsencode(f"{step}: {error.strerror}")[:4000])
        os._exit(missing if isinstance(error, FileNotFoundError) else 126)


if __name__ == "__main__":
    _become(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "own", sys.argv[4], sys.argv[5:])
