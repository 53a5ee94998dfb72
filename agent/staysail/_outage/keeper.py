"""Runs one command and answers for all that it spawns. A script, which imports only the stdlib.

As a child subreaper it inherits every orphan, so no double fork or ``setsid`` gets out from under
it. It exits when it has no descendants left, and kills them once its stdin closes, which also
happens when the suite dies of SIGKILL.

On stdout it says ``started PID`` or ``failed ERRNO``, then ``ended PID STATUS TIME`` per child.
"""

import contextlib
import ctypes
import os
import select
import signal
import sys
import time

_PR_SET_CHILD_SUBREAPER = 36


def _say(*words: object) -> None:
    with contextlib.suppress(BrokenPipeError):
        os.write(1, " ".join(map(str, words)).encode() + b"\n")


def _spawn(command: list[str]) -> int:
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl")
    # As we were given it: in the C locale, Python adds to os.environ.
    with open("/proc/self/environ", "rb") as file:
        pairs = [entry.partition(b"=") for entry in file.read().split(b"\0")]
    return os.posix_spawnp(
        command[0],
        command,
        {name: value for name, _, value in pairs if name},
        file_actions=[
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, 2, 1),
        ],
        setsid=True,
        setsigmask=(),
        # Under nohup or `&` the daemon would inherit a stop signal that is ignored.
        setsigdef=signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP},
    )


def _kill_children() -> None:
    """Theirs then become ours. We have not reaped these, so their ids are still their own."""
    for name in filter(str.isdigit, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as file:
            if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                os.kill(int(name), signal.SIGKILL)


def _keep(command: list[str]) -> None:
    woken, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)
    # A signal to the whole job must not end us before those whom we answer for.
    for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        _say("started", _spawn(command))
    except OSError as error:
        return _say("failed", error.errno)
    watched = [woken, 0]
    while True:
        ready = select.select(watched, [], [], None if 0 in watched else 0.02)[0]
        if woken in ready:
            os.read(woken, 4096)
        if 0 in ready:
            watched.remove(0)
        if 0 not in watched:
            _kill_children()
        try:
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                _say("ended", ended[0], os.waitstatus_to_exitcode(ended[1]), time.monotonic())
        except ChildProcessError:
            return


if __name__ == "__main__":
    _keep(sys.argv[1:])
    os._exit(0)
