"""A ``logging`` handler that turns records into events."""

import logging
import traceback
from bisect import bisect_right
from typing import TYPE_CHECKING

from .._schema.classes import Event
from .._schema.markers import prop
from .._schema.model import SEVERITIES

if TYPE_CHECKING:
    from .agent import Agent

MAX_TEXT = 16_384
_LEVELS = (logging.INFO, logging.INFO + 1, logging.WARNING, logging.ERROR, logging.CRITICAL)


class LogRecord(Event, schema="staysail.log"):
    """A record of the host's log. The event's severity is the record's level."""

    logger: str
    message: str
    origin: str = prop(doc="The file and line.")
    exception: str = ""


def _shorten(text: str) -> str:
    half = MAX_TEXT // 2
    if len(text) <= MAX_TEXT:
        return text
    return f"{text[:half]} [{len(text) - MAX_TEXT} characters left out] {text[-half:]}"


class LogHandler(logging.Handler):
    """Emits each record as a ``staysail.log`` event. It takes no lock and waits for nothing.

    The agent's own records are left out, so that a report of lost events cannot cause more.
    """

    def __init__(self, agent: "Agent", level: int | str = logging.WARNING) -> None:
        super().__init__(level)
        self._agent = agent
        agent.declare(LogRecord)

    def createLock(self) -> None:
        self.lock = None

    def handle(self, record: logging.LogRecord) -> bool:
        # Python 3.13's own insists on a lock.
        if passed := self.filter(record):
            self.emit(passed if isinstance(passed, logging.LogRecord) else record)
        return bool(passed)

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "staysail":
            return
        try:
            message = self.format(record) if self.formatter else record.getMessage()
        except Exception as error:
            # Any other object's repr may be the very thing that raised.
            shown = record.msg if type(record.msg) is str else type(record.msg)
            message = f"{shown!r:.200} could not be formatted: {type(error).__name__}"
        raised = record.exc_info and record.exc_info[1]
        event = LogRecord(
            logger=record.name,
            message=_shorten(message),
            origin=f"{record.pathname}:{record.lineno}",
            exception=_shorten("".join(traceback.format_exception(raised))) if raised else "",
        )
        self._agent.emit(event, severity=SEVERITIES[bisect_right(_LEVELS, record.levelno)])
