"""The HTCondor classes under their old names, with their old arguments, outputs and codes."""

import math
import re
from typing import Any

from ..condor.old_names import CLASSES, LIMIT_KEYS, PACKAGE, RESULTS, old_name
from .classes import Exported, Run
from .names import CONSOLE
from .post import QmfError
from .schemas import RESULT, Record, field_of, method_of

DESCRIPTORS, EXPRESSION = "!!descriptors", "com.redhat.grid.Expression"
_USER_CODES = 65536
_MAX_SUMMARIES = 100_000
_JOB_ACTIONS = ("hold_job", "release_job", "remove_job", "suspend_job", "continue_job")
_KEYWORDS = ("error", "false", "is", "isnt", "parent", "true", "undefined")
#: qpid-tool gives arguments by position, and all of them, so an old method shows no new one.
_NEW_ARGUMENTS = {
    "submit_job": ("expressions", "environment"),
    "get_job_ad": ("text",),
    "get_job_summaries": ("after", "limit", "text"),
}
_NO_OUTPUT = ("start", "stop")
_ECHOING = CLASSES.keys() - {"condor.collector"}
_ECHOED = [field_of("sequence", "int", "argument"), field_of("body", "str", "argument")]
_ECHO = method_of("echo", "Returns its arguments.", [("IO", field) for field in _ECHOED])


def _renamed(field: Record) -> Record:
    return {**field, "name": old_name(field["name"])}


def _old_method(method: Record) -> Record:
    name, hidden = method["name"], _NEW_ARGUMENTS.get(method["name"], ())
    arguments = [("I", _renamed(f)) for f in method["arguments"] if f["name"] not in hidden]
    if method["result"]["kind"] != "none" and name not in _NO_OUTPUT:
        output = field_of(RESULTS.get(name, old_name(RESULT)), "list", "argument")
        if name != "get_job_summaries":
            output["type"] = method["result"]
        arguments.append(("O", output))
    return method_of(old_name(name), method.get("doc", ""), arguments)


def audited(values: Record) -> Record:
    """An audit event, put right if it is of an ``echo`` that ``OldClass`` went on to answer."""
    is_echo = (values.get("member"), values.get("code")) == ("echo", "no-such-method")
    is_ours = (
        str(values.get("request")).startswith(CONSOLE) and str(values.get("schema")) in _ECHOING
    )
    return (
        values | {"outcome": "done", "code": "", "message": ""} if is_echo and is_ours else values
    )


class OldClass(Exported):
    def outward(self, name: str) -> str:
        return old_name(name)

    def show(self) -> Record:
        self._ours = {old_name(m["name"]): m for m in self.schema.get("methods", ())}
        echo = [_ECHO] if self.name in _ECHOING else []
        return self.schema | {
            "name": f"{PACKAGE}.{CLASSES[self.name]}",
            "fields": [_renamed(field) for field in self.schema["fields"]],
            "methods": [*map(_old_method, self._ours.values()), *echo],
        }

    async def call(self, method: str, key: Record, arguments: Record, run: Run) -> Record:
        if method == "echo" and method in self.methods:
            # The agent has no such method, but first it checks the caller and finds the object.
            try:
                await run(method, {})
            except QmfError as error:
                if error.code != "no-such-method":
                    raise
            return {"sequence": arguments.get("sequence", 0), "body": arguments.get("body", "")}
        if method not in self._ours:
            return {old_name(RESULT): await run(method, arguments)}
        name = self._ours[method]["name"]
        names = {
            old_name(field["name"]): field["name"] for field in self._ours[method]["arguments"]
        }
        given = {names.get(theirs, theirs): value for theirs, value in arguments.items()}
        try:
            result = await _perform(name, key, given, run)
        except QmfError as error:
            if error.outcome == "failed" and (offset := _old_code(name, given, error)) is not None:
                error.number = _USER_CODES + offset
            raise
        return {field["name"]: result for field in self.methods[method]["outputs"]}


async def _perform(name: str, key: Record, given: Record, run: Run) -> Any:
    if name == "submit_job":
        return f"{key.get('name', '')}#{await run(name, _submission(given))}"
    if name == "get_job_ad":
        return _from_texts(await run(name, given | {"text": True}))
    if name == "get_job_summaries":
        jobs, after = list[Record](), ""
        while after is not None:
            page = await run(name, given | {"text": True, "after": after})
            if why := page["incomplete"]:  # an old client would take the list for whole
                message = f"finished jobs may be missing: {why}; try condor_history"
                raise QmfError("history-incomplete", message, "failed")
            jobs += [_from_texts(job["ad"]) for job in page["jobs"]]
            after = page["next"]
            if len(jobs) > _MAX_SUMMARIES:
                message = f"it has over {_MAX_SUMMARIES:,} jobs; use the job server's QueryJobs"
                raise QmfError("bad-result", message, "failed")
        return jobs
    result = await run(name, given)
    if name == "get_limits":
        return {n: {LIMIT_KEYS.get(k, k): v for k, v in each.items()} for n, each in result.items()}
    if name == "get_stats":
        truths = {n: str(value).lower() for n, value in result.items() if type(value) is bool}
        return _marked(result | truths, list(truths))
    return result


def _submission(given: Record) -> Record:
    if type(given.get("ad")) is not dict:
        return given
    ad, more = dict(given["ad"]), dict[str, Any]()
    if type(marks := ad.pop(DESCRIPTORS, None)) is dict:
        more["expressions"] = [n for n, mark in marks.items() if mark == EXPRESSION and n in ad]
    # The environment is secret, and travels apart so that it stays off the audit trail.
    for name in [name for name in ad if name.lower() == "environment"]:
        more["environment"] = ad.pop(name)
    return given | {"ad": ad} | more


def _marked(ad: Record, expressions: list[str]) -> Record:
    return ad | {DESCRIPTORS: dict.fromkeys(expressions, EXPRESSION)} if expressions else ad


def _from_texts(texts: dict[str, str]) -> Record:
    """Numbers and strings become values. All else is an expression, booleans too."""
    literals = {
        n: value for n, written in texts.items() if (value := _literal(written)) is not None
    }
    return _marked(texts | literals, [name for name in texts if name not in literals])


def _literal(written: str) -> int | float | str | None:
    if len(written) > 1 and written[0] == written[-1] == '"':
        inner = written[1:-1]
        return None if '"' in inner.replace('\\"', "") else inner.replace('\\"', '"')
    if re.fullmatch(r"-?[0-9]{1,18}", written):
        return int(written)
    if re.fullmatch(r"-?[0-9]{1,40}\.[0-9]{0,40}([eE][-+]?[0-9]{1,3})?", written):
        return real if math.isfinite(real := float(written)) else None
    return None


def _old_code(method: str, given: Record, error: QmfError) -> int | None:
    attribute = str(given.get("name", ""))
    match method, error.code:
        case "start" | "stop", "no-such-daemon":
            return 1
        case "start", _:
            return 2
        case "submit_job", "bad-argument" if "it needs" in error.message:
            return 4
        case "set_job_attribute", "bad-argument" if attribute.lower() == "submission":
            return 1
        case "set_job_attribute", "bad-argument" if attribute.lower() in _KEYWORDS:
            return 2
        case "set_job_attribute", "bad-argument" if not re.fullmatch(r"\w+", attribute, re.ASCII):
            return 3
        case (_, "bad-job-id") | ("get_job_ad" | "fetch_job_data", "no-such-job"):
            return 0
        case "fetch_job_data", "bad-range":
            return 10
    return 1 if method in _JOB_ACTIONS else None
