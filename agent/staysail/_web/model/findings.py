"""Open findings, from agents' ``staysail.finding`` objects of whatever shape."""

from datetime import datetime
from typing import Any

from ..._schema.model import SEVERITIES
from ...console import State
from ..history.records import moment
from .records import Finding
from .roster import Roster
from .tables import unpack_row

FINDING = "staysail.finding"


def _text(value: object) -> str:
    return "" if value is None else str(value)[:2000]


def _read(data: bytes) -> dict[str, Any]:
    row = unpack_row(data)
    values = {**row.values, **row.key}
    severity, since, evidence = (values.get(name) for name in ("severity", "since", "evidence"))
    return {name: _text(values.get(name)) for name in ("code", "subject", "summary", "advice")} | {
        "severity": severity if severity in SEVERITIES else "warning",
        "since": since if isinstance(since, datetime) else moment(0),
        "evidence": tuple(map(_text, evidence[:100])) if isinstance(evidence, list) else (),
    }


def open_findings(roster: Roster, agent: str | None) -> list[Finding]:
    """Findings end with their process, so a stopped agent has none. A lost one may still."""
    found: list[Finding] = []
    for member in roster.chosen(agent):
        table, name = member.tables.get(FINDING), member.agent.name
        if table and table.rows and member.known is not State.STOPPED:
            stale = (
                not member.run or member.run.stream != table.stream or FINDING in member.failures
            )
            # Kept, since each open page asks every second, and on the loop that records events.
            if not table.findings or table.findings[0].stale != stale:
                rows = map(_read, table.rows.values())
                table.findings = tuple(Finding(agent=name, stale=stale, **row) for row in rows)
            found += table.findings
    found.sort(key=lambda each: (SEVERITIES.index(each.severity), each.since), reverse=True)
    return found
