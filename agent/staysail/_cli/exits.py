"""Exit statuses. Where outcomes differ, the highest counts."""

import enum
from collections.abc import Mapping

from .._errors import (
    ConfigError,
    InvalidValueError,
    LinkError,
    OutcomeUnknownError,
    RequestError,
    StaysailError,
    UnreachableError,
)
from . import output


class Exit(enum.IntEnum):
    DONE = 0
    FAILED = 1  # or refused, or something found
    USAGE = 2
    UNREACHED = 3
    UNKNOWN = 4


def status_of(error: StaysailError) -> Exit:
    match error:
        case OutcomeUnknownError():
            return Exit.UNKNOWN
        case UnreachableError() | LinkError():
            return Exit.UNREACHED
        case ConfigError() | InvalidValueError():
            return Exit.USAGE
    return Exit.FAILED


def with_name(agent: str, error: RequestError) -> str:
    """The error's text, made to name the agent if it does not."""
    named = error.message.startswith((f"{agent} ", f"{agent}:", f"no agent is named {agent}"))
    return error.message if named else f"{agent}: {error}"


def report_failures(failures: Mapping[str, RequestError]) -> Exit:
    """Name each agent whose part of a fleet's answer is missing."""
    for agent, error in failures.items():
        output.notice(with_name(agent, error))
    if failures:
        lost = any(error.code == "lost" for error in failures.values())
        advice = "; `staysail agents --forget NAME` drops a retired agent"
        output.notice(f"the answer is incomplete{advice * lost}")
    return max(map(status_of, failures.values()), default=Exit.DONE)
