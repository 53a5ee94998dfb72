"""Signals as data, with their senders. No handler ever runs.

They are blocked before any thread starts, so every thread inherits the mask. A blocked signal is
also queued for PID 1, which the kernel would otherwise spare.
"""

import ctypes
import os
import signal
import struct
from typing import NamedTuple

import trio

STOPS = (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT)
#: Our own faults, and job control, take their usual course.
_LEFT_ALONE = "KILL STOP SEGV BUS FPE ILL ABRT TRAP SYS PIPE XFSZ XCPU TSTP TTIN TTOU"
_TAKEN = signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _LEFT_ALONE.split()}
_INFO = struct.Struct("=IiiII108x")
_SI_KERNEL = 0x80


class Received(NamedTuple):
    number: int
    by_kernel: bool  # a terminal's keys count as that
    pid: int  # 0 for the kernel, and for a sender outside our PID namespace
    uid: int

    @property
    def typed(self) -> bool:
        """Whether a terminal sent it, and so to its whole foreground group."""
        return self.by_kernel and self.number in (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)


def name_of(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIGRTMIN{number - signal.SIGRTMIN:+d}"


def number_of(text: str | int) -> int:
    """Reads ``SIGHUP``, ``hup`` or ``1``. Raises ValueError."""
    word = str(text).strip().upper().removeprefix("SIG")
    for number in signal.valid_signals():
        if word in (str(int(number)), name_of(number).removeprefix("SIG")):
            return int(number)
    raise ValueError(f"{text!r} is not a signal; write one such as TERM, SIGUSR1 or 15")


class Signals:
    """Make it on the main thread, before there is another. It lasts as long as the process."""

    def __init__(self) -> None:
        # If it came to us ignored, the kernel would throw our children's statuses away.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, _TAKEN)
        libc, mask = ctypes.CDLL(None, use_errno=True), (ctypes.c_uint64 * 16)()
        for number in _TAKEN:
            libc.sigaddset(mask, int(number))
        self._descriptor: int = libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    async def receive(self) -> Received:
        while True:
            await trio.lowlevel.wait_readable(self._descriptor)
            try:
                number, _, code, pid, uid = _INFO.unpack(os.read(self._descriptor, _INFO.size))
            except BlockingIOError:
                continue
            return Received(number, code == _SI_KERNEL, pid, uid)
