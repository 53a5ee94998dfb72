"""What operators, scripts and other sidecars know the HTCondor plugin by.

``condor_names.txt`` has a line for each name. One that is there may never change or go. A new one
has to be added, so that it is public by choice.
"""

import ast
import importlib
from pathlib import Path

import msgspec

from staysail_plugins.condor import CondorPlugin, incidents
from staysail_plugins.condor.queue import objects, service

PACKAGE = Path(incidents.__file__).parents[1]
_ERRORS = {"FailedError", "OutcomeUnknownError", "Failure", "kind"}
#: Only commands use these, and they print no code.
_UNSEEN = {"compiler.py", "plans.py", "queue_file.py"}
_PUBLISHERS = """daemons job_server master model negotiator scheduler live.senders live.shared
    queue.events queue.objects recovery.service"""


def published():
    """The plugin's classes and events, by name."""
    return {
        each.__staysail_name__: each.__staysail__.schema
        for name in _PUBLISHERS.split()
        for each in vars(importlib.import_module(f"staysail_plugins.condor.{name}")).values()
        if getattr(each, "__staysail_name__", "") and each is not objects.JobServer
    }


def _field(field):
    notes = field.unit, "secret" * field.secret, "writable" * field.writable
    return " ".join(filter(None, (f"{field.name}: {field.type}", *notes)))


def _schemas():
    for name, schema in published().items():
        yield f"{schema.kind} {name} {schema.severity}".rstrip()
        yield from (f"{each.role} {name}.{_field(each)}" for each in schema.fields)
        for method in schema.methods:
            yield f"method {name}.{method.name} -> {method.result}"
            for each in method.arguments:
                yield f"argument {name}.{method.name} {_field(each)}" + " required" * each.required


def _settings(section, prefix):
    for name, value in msgspec.structs.asdict(section).items():
        if isinstance(value, msgspec.Struct):
            yield from _settings(value, f"{prefix}{name}.")
        else:
            yield f"setting {prefix}{name} = {value}"


def _strings(node, constants):
    for each in ast.walk(node):
        value = constants.get(each.id) if isinstance(each, ast.Name) else each
        if isinstance(value, ast.Constant) and isinstance(value.value, str):
            yield value.value


def _codes():
    """From the source, since no one run meets them all."""
    yield from (f"finding {code} {kind.severity}" for code, kind in incidents.CODES.items())
    yield from (f"finding {code}" for code in service._ADVICE)
    for path in (each for each in PACKAGE.rglob("*.py") if each.name not in _UNSEEN):
        nodes = list(ast.walk(ast.parse(path.read_text())))
        constants = {
            ast.unparse(each.targets[0]): each.value
            for each in nodes
            if isinstance(each, ast.Assign)
        }
        for call in (each for each in nodes if isinstance(each, ast.Call)):
            name = ast.unparse(call.func).rpartition(".")[2]
            if name in _ERRORS and call.args and isinstance(call.args[0], ast.Constant):
                yield f"error {call.args[0].value}"
            elif name == "send":  # a worker's answer
                given = (each.value for each in call.keywords if each.arg in ("failed", "unknown"))
                yield from (f"error {code}" for each in given for code in _strings(each, {}))
            elif name == "raise_finding":
                yield from (f"finding {code}" for code in _strings(call.args[0], constants))


def names():
    return {
        *_schemas(),
        *_settings(CondorPlugin({}).settings, ""),
        *_codes(),
    }


def test_no_name_has_changed_and_none_is_public_by_accident():
    pinned = set(Path(__file__).with_name("condor_names.txt").read_text().splitlines())
    assert sorted(pinned - names()) == [], "these are gone"
    assert sorted(names() - pinned) == [], "these are new"
