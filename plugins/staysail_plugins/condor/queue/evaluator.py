"""A program that evaluates one constraint. It is a process of its own because the ClassAd library
holds the GIL, and a short expression can take all the time, memory or stack that there is.

Each line is JSON. First comes the constraint, answered by null or [code, message]. Then come
lists of ads, each a map of names to expressions, answered by lists of booleans.
"""

import json
import resource
import sys
from typing import Any

_MEMORY_BYTES = 1 << 30
_VERDICT = "_staysail_constraint"


def _say(answer: object) -> None:
    print(json.dumps(answer), flush=True)


def _encodable(text: str) -> str:
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _new_syntax(text: str) -> str:
    """To the queue and condor_q, a backslash is a plain character unless it hides a quote."""
    if "\\" not in text:
        return text
    body, end = (text[:-1], '"') if text.endswith('"') else (text, "")
    return body.replace("\\", "\\\\").replace('\\\\"', '\\"') + end


def main(seconds: int) -> None:
    # The limit on time matters only if the parent dies before it can kill us.
    limits = {
        resource.RLIMIT_AS: _MEMORY_BYTES,
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_CPU: seconds,
    }
    for which, limit in limits.items():
        hard = resource.getrlimit(which)[1]
        limit = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        resource.setrlimit(which, (limit, limit))
    try:
        import classad2  # type: ignore[import-untyped,import-not-found,unused-ignore]
    except ImportError as error:
        advice = "constraints need HTCondor's bindings; install Staysail with its extra condor"
        return _say(["no-bindings", f"{advice} ({error})"])
    _say(None)

    def parse(text: str) -> Any:
        try:
            return classad2.ExprTree(_encodable(text))
        except (classad2.ClassAdException, ValueError):
            return None

    constraint = _new_syntax(json.loads(sys.stdin.readline()).strip())
    # As for the schedd, a number other than 0 is true, and undefined and error are not.
    test = parse(f"(({constraint}) ? true : false) =?= true")
    # Each alone lets something through: "a) || (b", and "a; b = 1".
    if test is None or parse(constraint) is None:
        return _say(["bad-constraint", "the constraint is not a ClassAd expression"])
    old_semantics = {"MY": parse("self"), "CurrentTime": parse("time()")}
    _say(None)
    for line in sys.stdin:
        verdicts = []
        for attributes in json.loads(line):
            ad = classad2.ClassAd(old_semantics)
            for name, text in attributes.items():
                tree = parse(_new_syntax(text))
                ad[_encodable(name)] = classad2.Value.Error if tree is None else tree
            ad[_VERDICT] = test
            verdicts.append(ad.eval(_VERDICT) is True)
        _say(verdicts)


if __name__ == "__main__":
    main(int(sys.argv[1]))
