"""Findings: problems that are raised once, stay as objects while they hold, and are cleared."""

import json
import re
from collections.abc import Callable, Iterable
from datetime import UTC, datetime
from typing import Any

from .._errors import InvalidValueError
from .._schema.classes import Event, Managed
from .._schema.markers import key
from .._schema.model import severity_number
from .registry import Registry

MAX_EVIDENCE = 100
MAX_TEXT = 2000
#: How much of the open findings is saved in the state folder, for ``staysail status``.
_SAVED_CHARACTERS = 40_000
_CODE = re.compile(r"[a-z][a-z0-9-]{0,63}")


class Finding(Managed, schema="staysail.finding"):
    """A problem that holds now."""

    code: str = key(doc="The kind of problem.")
    subject: str = key(doc="What has it.")
    severity: str
    summary: str
    since: datetime
    evidence: list[str]
    advice: str


class FindingRaised(Event, schema="staysail.finding_raised", severity="warning"):
    """A problem has begun. The event has the finding's severity."""

    code: str
    subject: str
    summary: str
    evidence: list[str]
    advice: str


class FindingCleared(Event, schema="staysail.finding_cleared", severity="notice"):
    """A problem no longer holds, or the plugin that watched it has stopped."""

    code: str
    subject: str
    since: datetime


def _clip(text: str) -> str:
    if not isinstance(text, str):
        raise InvalidValueError(f"a finding is made of text, not of {type(text).__name__}")
    return text if len(text) <= MAX_TEXT else text[: MAX_TEXT - 1] + "…"


def describe(
    code: str, summary: str, subject: str, severity: str, evidence: Iterable[str], advice: str
) -> Finding:
    """Raises InvalidValueError. Long text is cut, so that a finding is never lost for its size."""
    if not (isinstance(code, str) and _CODE.fullmatch(code)):
        raise InvalidValueError(f"a finding's code is lower-case words with hyphens, not {code!r}")
    severity_number(severity)
    lines = evidence.splitlines() if isinstance(evidence, str) else list(evidence)
    if len(lines) > MAX_EVIDENCE:
        lines[MAX_EVIDENCE - 1 :] = [f"and {len(lines) - MAX_EVIDENCE + 1} more"]
    return Finding(
        code=code,
        subject=_clip(subject),
        severity=severity,
        summary=_clip(summary),
        since=datetime.now(UTC),
        evidence=[_clip(line) for line in lines],
        advice=_clip(advice),
    )


class Findings:
    """``announce`` is told of each beginning and end, with a severity. Any thread may call."""

    def __init__(self, registry: Registry, announce: Callable[[Event, str], None]) -> None:
        self._registry, self._announce = registry, announce
        for cls in (Finding, FindingRaised, FindingCleared):
            registry.declare(cls)

    def _open(self, code: str, subject: str) -> Any:
        entries = self._registry.tables[Finding.__staysail_name__].entries
        entry = entries.get(frozenset({("code", code), ("subject", _clip(subject))}))
        return entry and entry.target

    def report(self, found: Finding) -> bool:
        """Whether it is new. One that is open already takes the new words, with no event."""
        try:
            self._registry.add(found)
        except InvalidValueError:
            if held := self._open(found.code, found.subject):
                for name in ("severity", "summary", "evidence", "advice"):
                    if getattr(held, name) != getattr(found, name):
                        setattr(held, name, getattr(found, name))
            return False
        told = {name: getattr(found, name) for name in FindingRaised.__staysail__.stored}
        self._announce(FindingRaised(**told), found.severity)
        return True

    def forked(self) -> None:
        """The parent's problems are not the child's, and nobody here would clear them."""
        for entry in self._registry.tables[Finding.__staysail_name__].in_order():
            self._registry.remove(entry.target)

    def clear(self, code: str, subject: str) -> bool:
        held = self._open(code, subject)
        if not (held and self._registry.remove(held)):
            return False
        self._announce(FindingCleared(code=code, subject=held.subject, since=held.since), "notice")
        return True


def to_save(registry: Registry) -> dict[str, Any]:
    """The open findings as JSON values, the gravest first, and how many there are in all."""
    table = registry.tables.get(Finding.__staysail_name__)
    found = [entry.state.snapshot() for entry in table.in_order()] if table else []
    found.sort(key=lambda each: -severity_number(each["severity"]))
    saved, room = [], _SAVED_CHARACTERS
    for each in found:
        evidence = [line[:300] for line in each["evidence"][:20]]
        brief = {**each, "since": each["since"].timestamp(), "evidence": evidence}
        if (room := room - len(json.dumps(brief))) < 0:
            break
        saved.append(brief)
    return {"findings": saved, "open_findings": len(found)}
