"""The schemas and codes of the agent, the console and the commands. They may only be added to."""

import ast
from pathlib import Path

import pytest

import staysail
from staysail._hosting.plugins import PluginState
from staysail._hosting.records import LogRecord
from staysail._runtime.watchdogs import Stall
from support.surface import described

SCHEMAS = Path(__file__).with_name("builtin_schemas.txt")
#: Of errors and of findings, by the package that gives them.
CODES = {
    "_runtime": """
        ambiguous-object bad-argument bad-deadline bad-key bad-predicate bad-result busy closing
        exception expired forbidden no-such-method no-such-object no-such-schema not-held
        not-started read-only restarted
    """,
    "_hosting": "failed-plugin stalled-loop stuck-plugin",
    "console": """
        bad-page closed incompatible name-conflict no-answer no-broker no-such-agent
        no-such-schema not-listening unsupported
    """,
    "_cli": "damaged-journal link-down silent-agent unclean-exit weak-journal",
}


def test_the_schemas_are_kept(hub_site):
    hub_site.agent().declare(PluginState, LogRecord, Stall)
    found = hub_site.console().schemas().items
    lines = {line for info in found for line in described(info.schema)}
    pinned = SCHEMAS.read_text().splitlines()
    assert [line for line in pinned if line and line not in lines] == []
    assert {info.schema.name for info in found} == {line.split()[0] for line in pinned if line}


@pytest.mark.parametrize("package", CODES)
def test_the_codes_are_kept(package):
    texts = {
        node.value
        for path in Path(staysail.__file__).with_name(package).glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant)
    }
    assert set(CODES[package].split()) - texts == set()
