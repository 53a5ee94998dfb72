"""One finding for each code and subject, however many witnesses it has."""

from collections.abc import Iterable
from typing import Literal, get_args

import staysail

from ..incidents import Finding

#: The first that reports a finding gives its summary. All give their evidence.
Source = Literal["processes", "lock", "peers", "logs", "last run"]


class Desk:
    def __init__(self, agent: staysail.Agent) -> None:
        self._agent = agent
        self._told: dict[Source, list[Finding]] = {source: [] for source in get_args(Source)}
        self._open: dict[tuple[str, str], list[Finding]] = {}

    def find(self, code: str, subject: str) -> Finding | None:
        return next(iter(self._open.get((code, subject), ())), None)

    def show(self, source: Source, findings: Iterable[Finding]) -> None:
        """Replace all that this source holds."""
        self._told[source] = list(findings)
        before, self._open = self._open, {}
        for told in self._told.values():
            for found in told:
                self._open.setdefault((found.code, found.subject), []).append(found)
        for code, subject in before.keys() - self._open.keys():
            self._agent.clear_finding(code, subject=subject)
        for name, witnesses in self._open.items():
            if witnesses != before.get(name):
                first = witnesses[0]
                self._agent.raise_finding(
                    first.code,
                    first.summary,
                    subject=first.subject,
                    severity=first.severity,
                    evidence=dict.fromkeys(line for each in witnesses for line in each.evidence),
                    advice=first.advice,
                )
