"""Checks what callers give us, so that it stays data in ClassAds, submit files and configuration.

Everything here raises FailedError, before anything is sent.
"""

import math
import re

from staysail import FailedError

from . import secrets

MAX_TEXT = 65_536
MAX_REASON = 1000
_KEYWORDS = {"error", "false", "is", "isnt", "parent", "true", "undefined", "my", "target"}
#: Who a job is and whose. The old plugins also refused to change Submission.
IDENTITY = {"owner", "user", "osuser", "ntdomain", "clusterid", "procid", "globaljobid"}
_DIRECTIVES = {"include", "use", "if", "elif", "else", "endif", "error", "warning"}
# No brackets, semicolons, comments or quoted names: none can close or step out of what we wrap an
# expression in, or name an attribute indirectly.
_TOKEN = re.compile(
    r"""\s*(?:
      "(?:[^"\\]|\\.)*"
    | (?P<name>[A-Za-z_]\w*)(?P<dot>\s*\.(?=\s*[A-Za-z_]))?
    | (?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?
    | (?P<sign>/(?![/*])|[-+*%<>=!&|^~?:,(){}])
    )""",
    re.VERBOSE | re.ASCII,
)
#: These read attributes whose names are computed, or a whole ad at once.
_INDIRECT = {"eval", "unparse", "evalineachcontext", "countmatches", "debug"}
_SCOPES = {"my", "target", "self", "parent", "root", "toplevel", "other"}
_MAX_DEPTH = 100


def _bad(what: str, cause: str) -> FailedError:
    return FailedError("bad-argument", f"{what}: {cause}")


def line(what: str, text: str, most: int = MAX_TEXT) -> str:
    if len(text) > most:
        raise _bad(what, f"it is over {most:,} characters")
    if re.search(r"[\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]", text):
        raise _bad(what, "it must be one line, with no control characters")
    return text


def job_text(what: str, text: str, most: int = MAX_TEXT) -> str:
    """Text that ends up in a job's ad."""
    if "$$(" in text:
        raise _bad(what, "HTCondor would evaluate the $$( in it")
    return line(what, text, most)


def reason(text: str) -> str:
    """The schedd puts quotes round a hold's reason and escapes none, so one would end the text."""
    return job_text("reason", text, MAX_REASON).replace('"', "'")


def job_id(text: str) -> str:
    found = re.fullmatch(r"([0-9]{1,10})\.([0-9]{1,10})", text)
    if not found or not 0 < int(found[1]) < 2**31 or int(found[2]) >= 2**31:
        raise FailedError("bad-job-id", f"{text[:40]!r} is not a job's id, such as 12.0")
    return f"{int(found[1])}.{int(found[2])}"


def attribute(name: str) -> str:
    """The name of an attribute that a caller may set."""
    if not re.fullmatch(r"[A-Za-z_]\w{0,199}", name, re.ASCII) or name.lower() in _KEYWORDS:
        raise _bad(repr(name[:40]), "a name is letters, digits and _, and no ClassAd keyword")
    if name.lower() in IDENTITY:
        raise _bad(name, "it identifies the job, and cannot be set")
    if secrets.is_secret(name):
        raise _bad(name, "it is secret, and these arguments go on the audit trail")
    return name


def expression(what: str, text: str) -> str:
    """One whole expression that reads no secret: jobs that match would give it away by degrees."""
    text, position, depth = job_text(what, text).strip(), 0, 0
    while position < len(text):
        if not (token := _TOKEN.match(text, position)):
            rest = text[position:].lstrip()[:20]
            raise _bad(what, f"expected one ClassAd expression, and cannot take {rest!r}")
        position, name = token.end(), (token["name"] or "").lower()
        if name and secrets.is_secret(name):
            raise _bad(what, f"{token['name']} is secret")
        if name in _INDIRECT or (name in _SCOPES and not token["dot"]):
            raise _bad(what, f"{token['name']} could reach secret attributes")
        depth += {"(": 1, "{": 1, ")": -1, "}": -1}.get(token["sign"] or "", 0)
        if not 0 <= depth <= _MAX_DEPTH:
            raise _bad(what, f"its brackets do not pair up, or are over {_MAX_DEPTH} deep")
    if depth or not text:
        raise _bad(what, "its brackets do not pair up" if text else "it is empty")
    return text


def constraint(text: str) -> str:
    text = expression("constraint", text)
    if not any(token["name"] for token in _TOKEN.finditer(text)):
        # A number is true, so 12.0 would choose every job.
        raise _bad("constraint", "it names no attribute; try ClusterId == 12, or true for all jobs")
    return text


def knob(name: str) -> str:
    valid = re.fullmatch(r"[A-Za-z_]\w{0,199}(\.\w{1,200}){0,2}", name, re.ASCII)
    if not valid or name.lower() in _DIRECTIVES:
        raise _bad("name", "a setting's name is letters, digits, _ and dots, and no directive")
    return name


def knob_value(value: str) -> str:
    if "$" in value or value.rstrip().endswith("\\"):
        raise _bad("value", "it may hold no $, which begins a macro, and not end in a backslash")
    return line("value", value)


def submitter(name: str) -> str:
    if not re.fullmatch(r"[\w.@-]{1,255}|<none>", name, re.ASCII):
        raise _bad("name", "a user or group is letters, digits and _ . @ -")
    return name


def number(what: str, value: float, least: float) -> float:
    if not (math.isfinite(value) and least <= value <= 1e30):
        raise _bad(what, f"expected a number from {least:g} to 1e30")
    return value
