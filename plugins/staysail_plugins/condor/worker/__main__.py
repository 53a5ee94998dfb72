"""Serves tasks, as JSON lines on standard input and output.

A request is ``{"task": "jobs.act", "arguments": {...}}``. The answer is a ``result``, a run of
``item`` and then ``end``, or ``failed`` or ``unknown`` with a code and a ``message``. Before a task
goes to a daemon to change something it says ``ready`` and waits for a line, so the parent always
knows whether a worker that it killed can have done anything.
"""

import importlib
import json
import types
import warnings
from typing import Any

from .channel import Channel, Failure

_NO_BINDINGS = "HTCondor's Python bindings are missing; install Staysail with its extra condor"


def _serve(channel: Channel, task: str, arguments: dict[str, Any]) -> None:
    module, _, name = task.partition(".")
    try:
        function = getattr(importlib.import_module(f"{__package__}.{module}"), name)
        result = function(channel, **arguments)
        if isinstance(result, types.GeneratorType):
            for item in result:
                channel.send(item=item)
            channel.send(end=True)
        else:
            channel.send(result=result)
    except Failure as failure:
        channel.send(failed=failure.code, message=failure.message)
    except Exception as error:
        message = " ".join(str(error).split())[:1000] or type(error).__name__
        if isinstance(error, ModuleNotFoundError) and error.name in ("htcondor2", "classad2"):
            channel.send(failed="no-bindings", message=_NO_BINDINGS)
        elif channel.committed:
            channel.send(unknown="condor-error", message=message)
        else:
            channel.send(failed="condor-error", message=message)


def main() -> None:
    warnings.simplefilter("ignore")
    channel = Channel()
    while line := channel.receive():
        _serve(channel, **json.loads(line))


if __name__ == "__main__":
    main()
