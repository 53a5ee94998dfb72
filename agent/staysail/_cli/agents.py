"""``staysail agents``: who is there, and who should be."""

import dataclasses
from fnmatch import fnmatchcase

import click

from .._errors import UnreachableError
from ..console import AgentInfo, State
from ..console._fleet import Selector, is_glob
from . import options, output, wording
from .connection import connected, roster_of
from .exits import Exit
from .expected import read_expected

#: The state shown for a name or a glob that is expected, and that nobody has heard of.
MISSING = "missing"
_STYLES = {State.ALIVE: "green", State.STOPPED: "dim", State.UNKNOWN: "yellow"}


def _unmet(patterns: list[str], found: list[AgentInfo]) -> tuple[set[str], list[str]]:
    """The known agents that should be alive, and the patterns that match none."""
    by_name: dict[str, list[AgentInfo]] = {}
    for info in found:
        by_name.setdefault(info.name, []).append(info)
    wanted: set[str] = set()
    missing = []
    for pattern in patterns:
        if is_glob(pattern):
            matches = [info for info in found if fnmatchcase(info.name, pattern)]
        else:
            matches = by_name.get(pattern, [])
        if not matches:
            missing.append(pattern)
        elif not any(info.state is State.ALIVE for info in matches):
            wanted.update(info.name for info in matches)
    return wanted, missing


def _why_missing(pattern: str, patterns: list[str], known: list[AgentInfo]) -> str:
    if any(fnmatchcase(info.name, pattern) for info in known):
        return "expected, but --agent or --label leaves it out"
    near = wording.nearest(pattern, (info.name for info in known if info.name not in patterns))
    return "expected, but never seen" + (f"; is it {near}?" if near else "")


def _judge(info: AgentInfo, expected: bool) -> AgentInfo:
    problems = [info.problem]
    if info.state is State.LOST:
        problems.append(
            f"lost, last seen {wording.ago(info.last_seen)}; it died, is cut off, or stopped while "
            "nobody listened. --forget drops it"
            if not info.problem
            else "if it has changed its login, accept that with --forget"
        )
    elif info.state is State.STOPPED and expected:
        problems.append("expected, but it has stopped")
    return dataclasses.replace(info, problem="; ".join(filter(None, problems)))


def _print_table(found: list[AgentInfo], missing: list[str]) -> None:
    from .tables import Cell, Column, Row, show

    rows: list[Row] = []
    for info in found:
        alive = info.state is State.ALIVE
        rows.append(
            [
                info.name,
                Cell(info.state, "red" if info.problem else _STYLES.get(info.state, "red")),
                str(info.epoch),
                wording.duration(info.uptime) if alive else "-",
                wording.ago(info.last_seen),
                info.user or "-",
                wording.assignments(info.labels),
            ]
        )
    rows += [[name, Cell(MISSING, "red"), "-", "-", "-", "-", ""] for name in missing]
    columns = [Column("name", identifies=True), Column("state"), Column("epoch", numeric=True)]
    columns += [Column("up"), Column("seen"), Column("user"), Column("labels")]
    shown = len(columns) - (not any(info.labels for info in found))
    if rows:
        show(columns[:shown], [row[:shown] for row in rows])


@click.command()
@options.agent
@options.labels
@click.option(
    "--expect",
    metavar="FILE",
    type=click.Path(allow_dash=True, readable=False),
    help="The names or globs that should be alive, one on each line.",
)
@click.option(
    "--forget",
    metavar="GLOB",
    multiple=True,
    shell_complete=options.complete_agent,
    help="Drop agents from the roster, with the logins that their names are tied to.",
)
@options.broker
@options.as_json
def agents(
    agent: str,
    labels: dict[str, str],
    expect: str | None,
    forget: tuple[str, ...],
    broker: str | None,
    as_json: bool,
) -> Exit:
    """Show who is there, and who should be.

    Exits 1 if an agent is lost or incompatible, a name is shared or misused, or an expected agent
    is not alive.
    """
    patterns = read_expected(expect) if expect is not None else []
    roster, status = roster_of(broker), Exit.DONE
    # Before connecting, or the old login's tie would drop all that the new one says.
    for pattern in forget:
        selector = Selector(pattern, labels)
        names = roster.forget(lambda info: selector.takes(info.name, info.labels))  # noqa: B023
        output.notice(f"forgot {', '.join(names) or f'no agent for {pattern}'}")
    try:
        with connected(broker, roster) as console:
            known = console.agents()
            if not (link := console.status).connected:
                raise UnreachableError("no-broker", f"lost the broker. {link.last_error}")
    except UnreachableError as error:
        output.notice(str(error))
        status, patterns = Exit.UNREACHED, []
        known = [dataclasses.replace(info, state=State.UNKNOWN) for info in roster.load()]
    found = [info for info in known if Selector(agent, labels).takes(info.name, info.labels)]
    wanted, missing = _unmet(patterns, found)
    found = [_judge(info, info.name in wanted) for info in found]
    absent = [
        AgentInfo(name=name, state=State.UNKNOWN, problem=_why_missing(name, patterns, known))
        for name in missing
    ]

    if as_json:
        for info in found:
            output.json_line(dataclasses.asdict(info))
        for info in absent:
            output.json_line({**dataclasses.asdict(info), "state": MISSING})
    else:
        _print_table(found, missing)
    if not (found or absent or status):
        output.notice(
            f"no agent {'is' if agent == '*' and not labels else 'matches'} on {link.broker}"
        )
    problems = [f"{info.name}: {info.problem}" for info in (*found, *absent) if info.problem]
    for problem in dict.fromkeys(problems):
        output.notice(problem)
    if any(info.state is State.UNKNOWN for info in found):
        return Exit.UNREACHED
    return max(status, Exit.FAILED if problems else Exit.DONE)
