"""One run of the daemon under test: starting it, stopping it, and judging how it ended."""

import contextlib
import os
import re
import signal
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import psutil

from ..testing import Proxy
from .stacks import save_stacks
from .trees import Tree, describe, is_alive, send
from .verdicts import Failure, judge_early_end, judge_output, judge_status, signal_name

_PLACEHOLDER = re.compile(r"(?<!\$)\{(url|host|port)\}")  # ${port} is the shell's
_SHELLS = {"sh", "ash", "bash", "busybox", "dash", "ksh", "mksh", "zsh"}
#: Helpers that end when their parent does, such as multiprocessing's, need a moment to notice.
_LINGER_SECONDS = 2.0
_SHELL_SECONDS = 0.5


@dataclass(frozen=True)
class Subject:
    """The daemon, and what is asked of it. No ``statuses`` means 0 or death by ``stop_signal``."""

    command: Sequence[str]
    stop_signal: int = signal.SIGTERM
    statuses: Collection[int] = ()
    deadline: float = 5.0
    patience: float = 30.0


def _is_wrapper(process: psutil.Process, number: int) -> bool:
    """Whether it is a shell that would not pass this signal on."""
    with contextlib.suppress(psutil.Error, OSError):
        if os.path.basename(process.exe()) in _SHELLS:
            status = Path(f"/proc/{process.pid}/status").read_bytes()
            caught = int(status.partition(b"SigCgt:")[2].split()[0], 16)
            # Shells catch SIGINT themselves, and count on the terminal to signal their children.
            return number == signal.SIGINT or not caught >> (number - 1) & 1
    return False


def _family(process: psutil.Process, *, recursive: bool) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        return list(filter(is_alive, process.children(recursive)))
    return []


class Daemon:
    """``check`` is called while it waits, and may raise to give up."""

    def __init__(
        self,
        subject: Subject,
        proxy: Proxy,
        settings: Mapping[str, str],
        log: Path,
        check: Callable[[], None],
    ) -> None:
        self._subject, self._port, self._check = subject, proxy.port, check
        values = {"url": proxy.url, "host": proxy.host, "port": str(proxy.port)}
        command = [_PLACEHOLDER.sub(lambda m: values[m[1]], word) for word in subject.command]
        env = {**os.environ, **settings, "STAYSAIL_BROKER": proxy.url, "PYTHONFAULTHANDLER": "1"}
        self.log, self.tree = log, Tree(command, env, log)
        self._clients: set[psutil.Process] = set()
        self.status: int | None = None
        self.exit_seconds: float | None = None

    def early_end(self) -> Failure | None:
        """A command that exits 0 and leaves others running has put itself in the background."""
        self.tree.poll()
        ending = self.tree.endings.get(self.tree.pid)
        if ending and (ending.status or self.tree.empty):
            self.status = ending.status or next(reversed(self.tree.endings.values())).status
            return judge_early_end(self.status)
        return None

    def note_clients(self) -> None:
        """Remember who talks to the proxy, to tell the daemon from a wrapper's other children."""
        members = self.tree.members()
        for process in members if len(members) > 1 else ():
            with contextlib.suppress(psutil.Error):
                if any(c.raddr and c.raddr[1] == self._port for c in process.net_connections()):
                    self._clients.add(process)

    def _addressees(self, siblings: list[psutil.Process]) -> list[psutil.Process]:
        if len(siblings) > 1:
            self.note_clients()
            talking = [p for p in siblings if self._clients & {p, *_family(p, recursive=True)}]
            siblings = talking or siblings
        found = list(siblings)
        for process in siblings:
            if _is_wrapper(process, self._subject.stop_signal):
                found += self._addressees(_family(process, recursive=False))
        return found

    def stop(self) -> list[Failure]:
        if early := self.early_end():
            return self.abandon(early)
        tree, subject = self.tree, self._subject
        try:
            roots = [psutil.Process(tree.pid)] if tree.pid not in tree.endings else []
        except psutil.NoSuchProcess:
            roots = []
        targets = self._addressees(roots or tree.members(recursive=False))
        # Given SIGINT, a shell waits for its child and then dies of that, hiding the child's
        # status. So it is told only if it carries on without its children.
        spared = [
            process
            for process in (targets if subject.stop_signal == signal.SIGINT else ())
            if _is_wrapper(process, signal.SIGINT) and _family(process, recursive=False)
        ]
        told = [process for process in targets if process not in spared]
        began = last_seen = time.monotonic()
        send(told, subject.stop_signal)
        # Until they have been reaped, so that the keeper has had its say.
        while any(p.is_running() and p.pid not in tree.endings for p in targets):
            if time.monotonic() > began + subject.deadline:
                return self._hung(targets)
            if spared and any(map(is_alive, told)):
                last_seen = time.monotonic()
            elif spared and time.monotonic() > last_seen + _SHELL_SECONDS:
                send(spared, subject.stop_signal)
                spared = []
            self._check()
            tree.poll(0.01)
        noticed = time.monotonic()
        while not tree.empty and time.monotonic() < noticed + _LINGER_SECONDS:
            self._check()
            tree.poll(0.02)
        failures = self._judge_endings(targets, began, noticed)
        if left := tree.members():
            names = ", ".join(map(describe, left[:5])) + ", ..." * (len(left) > 5)
            failures.append(Failure("left-behind", f"it left {names} running"))
        return self.abandon(*failures)

    def _judge_endings(
        self, targets: list[psutil.Process], began: float, noticed: float
    ) -> list[Failure]:
        tree, number = self.tree, self._subject.stop_signal
        endings = [tree.endings[p.pid] for p in targets if p.pid in tree.endings]
        if not endings or max(ending.at for ending in endings) < began:
            return [judge_early_end(endings[0].status if endings else 0)]
        self.exit_seconds = min(noticed, max(ending.at for ending in endings)) - began
        # A wrapper that died of the signal says nothing about the daemon inside it.
        statuses = [ending.status for ending in endings if ending.status != -number] or [-number]
        for self.status in reversed(statuses):
            if failure := judge_status(self.status, number, self._subject.statuses):
                return [failure]
        return []

    def _hung(self, targets: list[psutil.Process]) -> list[Failure]:
        subject = self._subject
        hung = ", ".join(describe(process) for process in targets if is_alive(process)) or "it"
        after = f"{subject.deadline:g} s after {signal_name(subject.stop_signal)}"
        printed = judge_output(self.log)  # before we make it print its stacks
        save_stacks(self.tree.members(), self.log, self.log.with_name("stacks.txt"), self._check)
        self.tree.kill()
        return [Failure("hang", f"{hung} was still running {after}"), *filter(None, [printed])]

    def abandon(self, *failures: Failure) -> list[Failure]:
        """Kill what remains, and add what its output shows."""
        self.tree.kill()
        return [*failures, *filter(None, [judge_output(self.log)])]
