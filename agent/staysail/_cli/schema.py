"""``staysail schema``: classes, events and methods."""

import inspect
from collections import Counter

import click

from .._schema.text import schema_to_json
from ..console import Field, Method, SchemaInfo
from . import options, output, wording
from .connection import connected
from .exits import Exit, report_failures
from .tables import Column, paragraph, show

_NAMED_AGENTS = 5


def _flow(doc: str) -> list[str]:
    return [" ".join(part.split()) for part in inspect.cleandoc(doc).split("\n\n") if part.strip()]


def _list(items: list[SchemaInfo]) -> None:
    versions = Counter(each.name for each, _ in items)
    columns = [Column("name"), Column("kind"), Column("agents", numeric=True), Column("about")]
    rows = [
        [
            each.name + (f" ({each.version})" if versions[each.name] > 1 else ""),
            each.kind,
            str(len(agents)),
            "".join(_flow(each.doc)[:1]),
        ]
        for each, agents in items
    ]
    show(columns, rows)


def _about(field: Field) -> str:
    traits = [name for name in ("writable", "secret") if getattr(field, name)]
    if field.role == "argument" and not field.required:
        traits.append("optional")
    return " ".join([*([f"({', '.join(traits)})"] if traits else []), *_flow(field.doc)])


def _type(field: Field) -> str:
    return f"{field.type} ({field.unit})" if field.unit else str(field.type)


def _describe_method(method: Method) -> None:
    result = "" if method.result.kind == "none" else f" -> {method.result}"
    arguments = ", ".join(argument.name for argument in method.arguments)
    output.line()
    paragraph(f"{method.name}({arguments}){result}", "bold", indent=2)
    for text in _flow(method.doc):
        paragraph(text, indent=4)
    if method.arguments:
        show([Column("")] * 3, [[a.name, _type(a), _about(a)] for a in method.arguments], indent=4)


def _describe(info: SchemaInfo) -> None:
    each, agents = info
    kind = f"{each.kind}, severity {each.severity}" if each.severity else each.kind
    paragraph(f"{each.name} ({kind}, version {each.version})", "bold")
    for text in _flow(each.doc):
        paragraph(text, indent=2)
    more = len(agents) - _NAMED_AGENTS
    others = f" and {wording.counted(more, 'other')}" if more > 0 else ""
    paragraph(f"On {', '.join(agents[:_NAMED_AGENTS])}{others}", "dim", indent=2)
    if each.fields:
        output.line()
        columns = [Column("field"), Column("type"), Column("role"), Column("about")]
        show(columns, [[f.name, _type(f), f.role, _about(f)] for f in each.fields], indent=2)
    for method in each.methods:
        _describe_method(method)


@click.command()
@click.argument("name", required=False, shell_complete=options.complete_schema)
@options.agent
@options.labels
@options.timeout(5)
@options.broker
@options.as_json
def schema(
    name: str | None,
    agent: str,
    labels: dict[str, str],
    timeout: float,
    broker: str | None,
    as_json: bool,
) -> Exit:
    """List the classes and events, or describe each live version of NAME, which may be a glob."""
    with connected(broker) as console:
        found = console.schemas(name or "*", agent=agent, labels=labels, timeout=timeout)
    if as_json:
        for info in found.items:
            output.json_line(schema_to_json(*info))
    elif name:
        for index, info in enumerate(found.items):
            if index:
                output.line()
            _describe(info)
    elif found.items:
        _list(found.items)
    return report_failures(found.failures)
