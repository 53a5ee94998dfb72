"""Checks the ad that a caller wants submitted."""

import math
import os
from collections.abc import Mapping, Sequence
from typing import Any

from staysail import FailedError

from . import arguments

MAX_ATTRIBUTES = 1000
_ALWAYS_EXPRESSIONS = {"requirements", "rank"}


def checked(
    ad: Mapping[str, Any], expressions: Sequence[str], environment: str | None
) -> dict[str, Any]:
    """The arguments of the worker's task. Raises FailedError."""
    lower = {name.lower(): value for name, value in ad.items()}
    if len(ad) > MAX_ATTRIBUTES or len(lower) < len(ad):
        cause = f"at most {MAX_ATTRIBUTES:,} attributes, whose names differ in more than case"
        raise FailedError("bad-argument", f"ad: expected {cause}")
    marked = {name.lower() for name in expressions}
    for name in marked - lower.keys():
        raise FailedError("bad-argument", f"expressions: the ad has no {name[:40]!r}")
    for name in ("Owner", "Cmd", "Iwd"):
        if not isinstance(lower.get(name.lower()), str) or name.lower() in marked:
            raise FailedError("bad-argument", f"ad: it needs {name}, as text")
    if not os.path.isabs(lower["iwd"]):
        raise FailedError("bad-argument", "Iwd: expected an absolute path")
    literals: dict[str, Any] = {}
    texts: dict[str, str] = {}
    for name, value in ad.items():
        if name.lower() == "owner":
            continue
        if name.lower() in ("env", "environment"):
            advice = "give it as the argument environment, which stays off the audit trail"
            raise FailedError("bad-argument", f"{name}: {advice}")
        arguments.attribute(name)
        if isinstance(value, str) and name.lower() in marked | _ALWAYS_EXPRESSIONS:
            texts[name] = arguments.expression(name, value)
        elif isinstance(value, str):
            literals[name] = arguments.job_text(name, value)
        elif isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            literals[name] = value
        else:
            raise FailedError("bad-argument", f"{name}: expected text, a number, true or false")
    if environment is not None:
        literals["Environment"] = arguments.job_text("environment", environment)
    user = arguments.line("Owner", lower["owner"], 255)
    return {"user": user, "literals": literals, "expressions": texts}
