"""The demo's private folder and processes, which go away however the demo ends.

A signal raises KeyboardInterrupt in the main thread, except while something is being created or
cleared away. Then it waits, so that nothing exists that is not yet on the list to be cleared.
"""

import contextlib
import ctypes
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from ..._journal.orphans import discard_rings

#: The longest wait for any one thing, in seconds.
PATIENCE = 15.0
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_PR_SET_PDEATHSIG = 1
#: A socket's whole path must fit in 107 bytes.
_LONGEST_TEMP = 60


class CheckFailed(Exception):
    """What the demo saw is not what Staysail promises."""


class Stage:
    folder: Path

    def __init__(self) -> None:
        self._children: list[tuple[str, subprocess.Popen[bytes]]] = []
        self._interrupted = False
        self._holding = True

    @property
    def state_dir(self) -> str:
        return str(self.folder / "state")

    def run(self, play: Callable[[], None]) -> None:
        """Set up, call ``play`` and clear away. It takes over this process's signals for good."""
        for number in _SIGNALS:
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._on_signal)
        # From our own environment too, as the console would read a password or a timeout there.
        for name in [name for name in os.environ if name.startswith("STAYSAIL_")]:
            del os.environ[name]
        temp = tempfile.gettempdir()
        temp = temp if len(os.fsencode(temp)) <= _LONGEST_TEMP else "/tmp"
        self.folder = Path(tempfile.mkdtemp(prefix="staysail-demo-", dir=temp))
        # Not a context manager: a signal could land on the way into its __exit__.
        try:
            try:
                os.environ.update(
                    XDG_RUNTIME_DIR=str(self.folder), STAYSAIL_STATE_DIR=self.state_dir
                )
                self._release()
                play()
            finally:
                self._holding = True
        finally:
            self._clear()
        self._release()

    def spawn(
        self, name: str, *arguments: str, tied: bool = False, **settings: str
    ) -> subprocess.Popen[bytes]:
        """Run Python. A ``tied`` child dies even if we get SIGKILL; start it before any thread."""
        prctl = ctypes.CDLL(None).prctl
        with self._held(), (self.folder / f"{name}.log").open("ab") as log:
            child = subprocess.Popen(
                [sys.executable, "-P", *arguments],
                env=os.environ | settings,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                start_new_session=True,  # Ctrl-C is for us alone
                preexec_fn=(lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)) if tied else None,
            )
            self._children.append((name, child))
        return child

    def output(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace").strip()

    def wait_until(self, reached: Callable[[], object], goal: str, *, pause: float = 0.02) -> float:
        """Returns the seconds that it took."""
        began = time.monotonic()
        while not reached():
            if time.monotonic() - began > PATIENCE:
                raise CheckFailed(f"gave up after {PATIENCE:g} s of waiting for {goal}")
            self.rest(pause)
        return time.monotonic() - began

    def rest(self, seconds: float) -> None:
        self._release()  # Python discards an exception that lands in a finaliser
        time.sleep(seconds)

    def _on_signal(self, number: int, frame: object) -> None:
        self._interrupted = True
        if not self._holding:
            self._release()

    def _release(self) -> None:
        self._holding = False
        if self._interrupted:
            self._holding = True
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def _held(self) -> Iterator[None]:
        self._holding = True
        try:
            yield
        finally:
            self._release()

    def _clear(self) -> None:
        for _, child in self._children:
            child.kill()  # which also ends a frozen one
        for _, child in self._children:
            with contextlib.suppress(BrokenPipeError), child:
                child.wait()
        discard_rings(self.state_dir)
        shutil.rmtree(self.folder, ignore_errors=True)
