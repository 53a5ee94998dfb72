"""Tells the operator how the agent is: in the log, in its own object, and in its state folder."""

import logging
import os
import time
from datetime import UTC, datetime
from typing import Any

from .builtin import AgentHealth, UncleanExit
from .context import Context
from .findings import to_save
from .link import Link

#: A link that comes back and fails again this soon is one outage, not two.
_STEADY = 2.0


class Health:
    def __init__(self, context: Context, published: AgentHealth, link: Link) -> None:
        self._context, self._published, self._link = context, published, link
        self._down_since: float | None = None
        self._up_since = 0.0
        self._causes: set[str] = set()
        self._journal_trouble = ""
        self._sizes: dict[str, int] = {}
        self._sizes_beat, self._sizes_moved = -1.0, False
        self.epoch = 0
        self.said_goodbye = False

    def _log(self, text: str, level: int = logging.WARNING) -> None:
        self._context.log.write(level, f"{self._context.name}: {text}")

    def link_changed(self) -> None:
        link, now, settings = self._link, self._context.clock(), self._context.settings.link
        if link.state == "up":
            self._up_since = now
            if self._down_since is None:
                self._log(f"connected to {link.broker}", logging.INFO)
        elif link.error and (self._up_since or link.failures >= len(settings.brokers)):
            cause = str(link.error)
            if self._down_since is None:
                self._down_since = now
                hub = " (the local hub, as no broker is set)" * settings.by_default
                self._log(f"no broker; events are kept while it retries. {cause}{hub}")
            elif link.error.lasting and cause not in self._causes and len(self._causes) < 8:
                self._log(f"still no broker, and retrying will not help: {cause}")
            if link.error.lasting and len(self._causes) < 8:
                self._causes.add(cause)
        self.refresh()

    def refresh(self) -> None:
        """Bring the agent's own object up to date, and log what has changed."""
        context, link, journal = self._context, self._link, self._context.journal
        steady = link.state == "up" and context.clock() - self._up_since >= _STEADY
        if self._down_since is not None and (steady or (link.state == "up" and self.said_goodbye)):
            self._log(f"back on {link.broker} after {self._up_since - self._down_since:.1f} s")
            self._down_since = None
            self._causes.clear()
        trouble = journal.trouble
        if bool(trouble) != bool(self._journal_trouble):
            ring = "shared memory" if journal.ring.path else "memory"
            self._log(
                f"the journal runs from {ring}: {trouble}"
                if trouble
                else "the journal is on disk again"
            )
        self._journal_trouble = trouble
        if journal.ring.trouble and not trouble:
            trouble = f"the ring is in plain memory: {journal.ring.trouble}"
        current = {
            "link": link.state,
            "broker": str(link.broker),
            "user": context.connection.user if context.connection else "",
            "last_error": str(link.error or ""),
            "reconnects": link.reconnects,
            "losses": context.losses.snapshot(),
            "journal": trouble or "ok",
        }
        for name, value in current.items():
            if getattr(self._published, name) != value:
                setattr(self._published, name, value)
        self._refresh_sizes(backlog=journal.holdings.backlog, journal_bytes=journal.size_bytes)
        context.log.pump()

    def _refresh_sizes(self, **sizes: int) -> None:
        """These move with each event. A query sees that at once, and watchers once a heartbeat."""
        published, context = self._published, self._context
        vars(published).update(sizes)
        published._staysail_state.values.update(sizes)
        beat = context.clock() // context.settings.link.heartbeat
        # Even if they have moved back, as a watcher may have seen them in between.
        self._sizes, self._sizes_moved = sizes, self._sizes_moved or sizes != self._sizes
        if self._sizes_moved and beat != self._sizes_beat:
            self._sizes_beat, self._sizes_moved = beat, False
            published.backlog = sizes["backlog"]  # which marks the whole object as changed

    # What the journal needs of the agent.

    def report(self, text: str) -> None:
        self._context.losses.count("newer_journal", text, kind=text)

    def lost(self, reason: str, count: int) -> None:
        if count:
            text = (
                f"{count} unsent events fell out of the journal, which is at its size or age limit"
            )
            self._context.losses.count(reason, text, number=count)

    def journal_changed(self) -> None:
        self.refresh()
        context = self._context
        adopted = any(about.stream != context.stream for about in context.journal.holdings.unsent())
        if adopted and context.connection:
            context.registry.changes.stir()  # the tick sends these, and may be dozing

    def describe_run(self) -> dict[str, Any]:
        self.refresh()
        return {
            "name": self._context.name,
            "stream": self._context.stream,
            "epoch": self.epoch,
            "pid": os.getpid(),
            "seen": time.time(),
            "goodbye": self.said_goodbye,
            **self._published._staysail_state.snapshot(),
            **to_save(self._context.registry),
        }

    def follows_run(self, last_run: dict[str, Any]) -> None:
        epoch = last_run.get("epoch")
        self.epoch = (epoch if type(epoch) is int and 0 <= epoch < 2**62 else 0) + 1
        if not last_run or last_run.get("goodbye"):
            return
        try:
            seen = datetime.fromtimestamp(last_run["seen"], UTC)
            event = UncleanExit(
                stream=last_run["stream"], epoch=self.epoch - 1, pid=last_run["pid"], last_seen=seen
            )
        except (KeyError, TypeError, ValueError, OverflowError):
            return
        self._context.emit(event)
        self._log(
            f"the previous run (pid {event.pid}) ended without a goodbye; "
            f"it was last seen at {seen:%Y-%m-%d %H:%M:%S} UTC"
        )
