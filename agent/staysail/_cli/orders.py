"""The course of ``call`` and ``set``, which ``carry_out`` takes from top to bottom.

1. ``planning`` finds the agents, and gives the typed text each one's types.
2. A glob's targets are listed and confirmed. Up to here, nothing has run.
3. ``rollout`` hands each agent's part to the console, which sends it in ``Operations.call``.
4. ``outcomes`` prints how each ended, and keeps the exit status.
"""

import contextlib
from collections import Counter
from collections.abc import Iterable

import click

from .._errors import InvalidValueError, RefusedError, RequestError
from ..console import BlockingConsole, State
from ..console._fleet import is_glob
from . import inputs, options, output, wording
from .connection import connected
from .exits import Exit, with_name
from .outcomes import Outcome, Report
from .parsing import check_class_name
from .planning import Order, Plan
from .rollout import roll_out
from .stopping import stoppable

shared_options = options.together(
    options.key,
    options.labels,
    click.option(
        "--from-file",
        "files",
        metavar="NAME=PATH",
        multiple=True,
        callback=options.pairs,
        help="Read a value from a file, or with - from stdin. Keeps a secret out of `ps`.",
    ),
    click.option(
        "--ask", "asked", metavar="NAME", multiple=True, help="Prompt for a value, with no echo."
    ),
    options.timeout(10),
    options.yes,
    click.option("--dry-run", is_flag=True, help="Check the input and list the targets only."),
    click.option(
        "--parallel",
        metavar="N",
        type=click.IntRange(1, 1024),
        default=1,
        show_default=True,
        help="How many agents to act on at once.",
    ),
    click.option(
        "--max-failures",
        metavar="N",
        type=click.IntRange(0),
        help="Begin on no more agents once N have not succeeded.",
    ),
    options.broker,
    options.as_json,
)


def _list_targets(console: BlockingConsole, plan: Plan, action: str, dry_run: bool) -> None:
    about = f"{action} on {wording.counted(len(plan.steps), 'agent')}"
    output.notice(f"would {about}" if dry_run else f"about to {about}:")
    if not dry_run:  # whose report is this list
        for agent in plan.steps:
            output.aside(f"  {agent}")
        for agent, error in plan.obstacles.items():
            output.aside(f"  left out: {with_name(agent, error)}")
    left_out: dict[str, list[str]] = {}
    for info in console.agents(plan.order.agent, labels=plan.order.labels):
        if info.name not in plan.steps and info.name not in plan.obstacles:
            stopped = info.state is State.STOPPED
            why = "stopped" if stopped else f"{info.state} and without {plan.order.schema}"
            left_out.setdefault(why, []).append(info.name)
    for why, names in left_out.items():
        output.aside(f"  left out, as {why}: {', '.join(names)}")


def _check_sources(typed: Iterable[str], files: dict[str, str], asked: tuple[str, ...]) -> None:
    for name, times in Counter([*typed, *files, *asked]).items():
        if times > 1:
            raise InvalidValueError(f"{name} is given twice; give it once")
    if list(files.values()).count("-") > 1:
        raise InvalidValueError("only one value can come from stdin; put the others in files")
    if asked and not inputs.has_terminal():
        raise InvalidValueError(f"--ask needs a terminal; use --from-file {asked[0]}=PATH")


def carry_out(
    *,
    agent: str,
    schema: str,
    method: str | None,
    values: dict[str, str],
    key: dict[str, str],
    labels: dict[str, str],
    files: dict[str, str],
    asked: tuple[str, ...],
    timeout: float,
    yes: bool,
    dry_run: bool,
    parallel: int,
    max_failures: int | None,
    broker: str | None,
    as_json: bool,
) -> Exit:
    # With a word left out, a value lands here, and an error about that name would show it.
    if "=" in schema + (method or ""):
        words = "AGENT and SCHEMA" if method is None else "AGENT, SCHEMA and METHOD"
        raise click.UsageError(f"a word is missing: give {words} before any NAME=VALUE")
    check_class_name(schema)
    _check_sources(values, files, asked)
    texts = values | {name: inputs.read_value(name, path) for name, path in files.items()}
    fleet = is_glob(agent)
    report = Report(as_json, fleet)
    # Signals are ours until the console has closed, so that a late one cannot change the status.
    with stoppable() as stop, contextlib.ExitStack() as closer:
        try:
            console = closer.enter_context(connected(broker))
            plan = Plan(console, Order(agent, labels, schema, method, key, timeout))
            plan.check_names([*texts, *asked])
            if plan.has_targets:
                plan.fill_in(texts | {name: inputs.ask_value(name) for name in asked})
            if fleet or dry_run:
                _list_targets(console, plan, plan.describe(values, [*files, *asked]), dry_run)
            if fleet and plan.steps and not (yes or dry_run):
                if not inputs.has_terminal():
                    raise InvalidValueError("nothing was run: with no terminal, a glob needs --yes")
                if not inputs.confirm("Go ahead?"):
                    output.notice("nothing was run")
                    return Exit.FAILED
            stop.defer()
        except RequestError as error:
            if fleet:
                raise
            report.add(Outcome(agent, error=error))
            return report.status
        except KeyboardInterrupt:
            raise click.ClickException("interrupted; nothing was run") from None
        report.width = max(map(len, [*plan.steps, *plan.obstacles]), default=0)
        for name, obstacle in plan.obstacles.items():
            report.add(Outcome(name, error=obstacle))
        if dry_run:
            for name in plan.steps:
                rehearsed = RefusedError("dry-run", "this is a dry run")
                report.add(Outcome(name, error=rehearsed), counts=False)
        else:
            for outcome in roll_out(console, plan, stop, parallel, max_failures):
                report.add(outcome)
            report.sum_up()
    return report.status
