"""What the public modules show, and what importing them does to a host."""

import importlib
import inspect
import json
import subprocess
import sys

import pytest

from support.surface import MODULES

DEPENDENCIES = {
    *("trio", "attr", "attrs", "idna", "outcome", "sniffio", "sortedcontainers"),
    *("cproton_ffi", "_cffi_backend"),
    "msgpack",
}

PROBE = """
import json, logging, os, signal, sys

def observe():
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    return {
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": sorted(os.listdir("/proc/self/fd")),
        "signals": [repr(signal.getsignal(number)) for number in signal.Signals],
        "logging": [
            [each.name, each.level, each.propagate, len(each.handlers)]
            for each in loggers
            if isinstance(each, logging.Logger)
            and (each.level or each.handlers or not each.propagate)
        ],
    }

before, known = observe(), set(sys.modules)
__import__(sys.argv[1])
# Extensions register helper modules that no file stands behind.
loaded = [n for n, m in sys.modules.items() if n not in known and getattr(m, "__file__", None)]
print(json.dumps({"before": before, "after": observe(), "loaded": loaded}))
"""


@pytest.mark.parametrize("path", MODULES)
def test_a_public_module_shows_only_what_it_lists(path):
    module = importlib.import_module(path)
    visible = {
        name
        for name in dir(module)
        if not name.startswith("_") and not inspect.ismodule(getattr(module, name))
    }
    assert visible == set(module.__all__)


@pytest.fixture(scope="module", params=["staysail", "staysail.console"])
def imported(request):
    command = [sys.executable, "-I", "-W", "error", "-c", PROBE, request.param]
    return json.loads(subprocess.check_output(command))


def test_importing_leaves_threads_files_signals_and_logging_alone(imported):
    assert imported["after"] == imported["before"]


def test_importing_loads_only_the_three_dependencies(imported):
    packages = {name.partition(".")[0] for name in imported["loaded"]}
    foreign = packages - sys.stdlib_module_names - {"staysail"}
    assert {name for name in foreign if not name.startswith("_sysconfigdata")} <= DEPENDENCIES
