"""``staysail get``: objects."""

from concurrent.futures import ThreadPoolExecutor

import click

from .._errors import InvalidValueError
from ..console import Record
from . import options, output
from .connection import connected
from .exits import Exit, report_failures
from .objects import Versions, json_record
from .parsing import check_class_name
from .tables import Row, show


def _print_table(versions: Versions, records: list[Record]) -> None:
    names = versions.names(records)
    rows: list[Row] = [
        [each.agent, *(versions.cell(each, name) for name in names)] for each in records
    ]
    show(versions.columns(names), rows)


@click.command()
@click.argument("schema", shell_complete=options.complete_schema)
@options.agent
@options.labels
@options.key
@click.option("--where", metavar="EXPR", help="Only objects that match, as in 'depth>10'.")
@click.option("--watch", is_flag=True, help="Follow changes until Ctrl-C.")
@click.option(
    "--interval",
    type=options.Seconds(low=0.05),
    help="With --watch, how often gauges are read.  [default: 2]",
)
@options.timeout(5)
@options.broker
@options.as_json
def get(
    schema: str,
    agent: str,
    labels: dict[str, str],
    key: dict[str, str],
    where: str | None,
    watch: bool,
    interval: float | None,
    timeout: float,
    broker: str | None,
    as_json: bool,
) -> Exit:
    """Show the objects of the class SCHEMA.

    Every agent that should have answered and did not is named on stderr, and sets the exit status.
    """
    check_class_name(schema)
    if interval and not watch:
        raise InvalidValueError("--interval is for --watch; add that, or leave it out")
    versions = Versions(key, where)
    if watch:
        from .watch import Query, follow

        query = Query(schema, agent, labels, where, interval or 2.0, timeout)
        return follow(broker, query, versions, as_json)
    # The console closes first, which ends whatever the pool is waiting for.
    with ThreadPoolExecutor(1) as pool, connected(broker) as console:
        # Side by side unless the key needs the types, so a silent agent is waited for only once.
        described = pool.submit(
            console.schemas, schema, agent=agent, labels=labels, timeout=timeout
        )
        if key:
            versions.learn(described.result().items)
        found = console.get(
            schema,
            agent=agent,
            labels=labels,
            key=versions.common_key,
            where=where,
            timeout=timeout,
        )
        versions.learn(described.result().items)
    records = [record for record in found.items if versions.takes(record)]
    failures = found.failures | (described.result().failures | versions.misfits if key else {})
    if as_json:
        all(output.json_line(json_record(record)) for record in records)
    elif records:
        _print_table(versions, records)
    elif not failures:
        output.notice(f"no {schema} matches" if key or where else f"there is no {schema} just now")
    return report_failures(failures)
