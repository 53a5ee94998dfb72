"""How an order ended on each agent, and how that is told."""

import json
from collections import Counter
from typing import Any, NamedTuple

from .._errors import FailedError, OutcomeUnknownError, RequestError
from .._schema.text import to_json
from . import output, wording
from .exits import Exit, status_of, with_name

_WORDS = {"done": "done", "failed": "failed", "not-run": "not run", "unknown": "outcome unknown"}


class Outcome(NamedTuple):
    agent: str
    result: Any = None
    error: RequestError | None = None

    @property
    def kind(self) -> str:
        """done, not-run, failed or unknown."""
        match self.error:
            case None:
                return "done"
            case FailedError():
                return "failed"
            case OutcomeUnknownError():
                return "unknown"
        return "not-run"

    def record(self) -> dict[str, Any]:
        head = {"agent": self.agent, "outcome": self.kind}
        if self.error is None:
            return {**head, "result": self.result}
        return {**head, "error": {"code": self.error.code, "message": self.error.message}}


class Report:
    """Prints each agent's outcome, and keeps the score."""

    def __init__(self, as_json: bool, fleet: bool) -> None:
        self._as_json, self._fleet = as_json, fleet
        self._kinds: Counter[str] = Counter()
        self.width = 0
        self.status = Exit.DONE

    def add(self, outcome: Outcome, *, counts: bool = True) -> None:
        agent, result, error = outcome
        self._kinds[outcome.kind] += 1
        if error and counts:
            self.status = max(self.status, status_of(error))
        word = _WORDS[outcome.kind]
        if self._as_json:
            output.json_line(outcome.record())
        elif self._fleet or not counts:
            detail = None if result is None else wording.value(result)
            if error:
                detail = error.message.removeprefix(f"{agent}: ")
                detail = f"it{detail[len(agent) :]}" if detail.startswith(f"{agent} ") else detail
            output.line(f"{agent:{self.width}}  {word}{'' if detail is None else f': {detail}'}")
        elif error is None:
            _print_result(agent, result)
        if error and counts and (not self._fleet or self._as_json or output.stdout.closed):
            output.notice(f"{word}: {with_name(agent, error)}")

    def sum_up(self) -> None:
        if self._fleet:
            kinds = self._kinds
            output.notice(
                ", ".join(f"{kinds[k]:,} {word}" for k, word in _WORDS.items() if kinds[k])
            )


def _print_result(agent: str, result: Any) -> None:
    if result is None:
        output.notice(f"done on {agent}")
        return
    nested = isinstance(result, list | dict)
    text = json.dumps(to_json(result), indent=2, ensure_ascii=False) if nested else None
    for line in (text or wording.value(result)).removesuffix("\n").split("\n"):
        output.line(line)
