"""``staysail outage``: test any daemon against broker outages."""

import contextlib
import logging
import os
import re
import shlex
import signal
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from .._errors import ConfigError, StaysailError
from .._outage import reports, suite
from .._outage.daemons import Subject
from .._outage.plans import MAX_OUTAGE, SCENARIOS, plan_round
from .._outage.rounds import Setup
from .._outage.verdicts import Result
from . import options, output, wording
from .exits import Exit
from .stopping import stoppable
from .tables import Cell, Column, Row, show

_ROUNDS = 2 * len(SCENARIOS)
#: The options that a replay must repeat, besides those that pick the round.
_REPLAYED = ("stop_signal", "statuses", "deadline", "patience", "max_outage", "broker_command")
_PASSWORD = re.compile(r"^((?:\w+://)?[^/:@]*):(?!//).*@")
_BY_DEFAULT = click.core.ParameterSource.DEFAULT
_FILE = click.Path(dir_okay=False, readable=False, path_type=Path)


def _signal(_: click.Context, __: click.Parameter, text: str) -> int:
    name = text.upper().removeprefix("SIG")
    for known, number in signal.Signals.__members__.items():
        if name in (known.removeprefix("SIG"), str(number.value)):
            if number in (signal.SIGSTOP, signal.SIGCONT):
                raise click.BadParameter(f"{known} cannot end a process")
            return number
    raise click.BadParameter("expected a signal such as TERM, SIGINT or 9")


def _replay(ctx: click.Context, seed: int, result: Result) -> str:
    words = ["--seed", str(seed), "--round", str(result.round), "--scenario", result.scenario]
    for param in ctx.command.params:
        name = param.name or ""
        if name in _REPLAYED and ctx.get_parameter_source(name) is not _BY_DEFAULT:
            for value in ctx.params[name] if param.multiple else [ctx.params[name]]:
                words += [param.opts[0], getattr(value, "name", str(value))]
    if url := ctx.params["broker"]:
        words += ["--broker", _PASSWORD.sub(r"\1@", url.strip())]
    return " ".join(map(_quote, ["staysail", "outage", *words, "--", *ctx.params["command"]]))


def _quote(word: str) -> str:
    """A newline would be escaped on its way to the terminal, so the shell has to undo that."""
    if word.isprintable():
        return shlex.quote(word)
    plain = {byte: chr(byte) for byte in range(32, 127) if chr(byte) not in "\\'"} | {10: r"\n"}
    return "$'" + "".join(plain.get(byte, f"\\x{byte:02x}") for byte in os.fsencode(word)) + "'"


def _write(path: Path | None, content: bytes) -> None:
    try:
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


def _milliseconds(seconds: float | None) -> str:
    return "-" if seconds is None else f"{seconds * 1000:,.0f}"


def _print_round(result: Result, last: int) -> None:
    verdict = "FAILED" if result.failures else "ok"
    facts = [f"exit in {_milliseconds(result.exit_seconds)} ms"] * (result.exit_seconds is not None)
    if result.events is not None:
        facts.append(wording.counted(result.events, "event"))
    number = f"{result.round:>{len(str(last))}}/{last}"
    facts += [] if result.failures else result.notes
    output.line(f"round {number}  {result.scenario:<17}  {verdict:<6}  {', '.join(facts)}".rstrip())
    if result.failures:
        for text in [*reports.explain(result), *(f"| {line}" for line in result.output[-5:])]:
            output.line(f"    {text}")


def _print_summary(summary: dict[str, Any]) -> None:
    rows: list[Row] = [
        [
            name,
            str(totals["rounds"]),
            Cell(str(totals["failed"]), "red" if totals["failed"] else ""),
            *map(_milliseconds, totals["exit_seconds"].values()),
        ]
        for name, totals in (*summary["scenarios"].items(), ("all", summary))
    ]
    counts = [Column(title, numeric=True) for title in ("rounds", "failed")]
    times = [Column(title, "ms", True) for title in ("median exit", "p99", "max")]
    output.line()
    show([Column("scenario", identifies=True), *counts, *times], rows)
    rounds, failed = wording.counted(summary["rounds"], "round"), summary["failed"]
    verdict = f"{failed} of {rounds} failed" if failed else f"{rounds} passed"
    output.line()
    output.line(f"{verdict}, with seed {summary['seed']}")


@contextlib.contextmanager
def _hangup_as_sigterm() -> Iterator[None]:
    before = signal.getsignal(signal.SIGHUP)
    if before is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, lambda *_: signal.raise_signal(signal.SIGTERM))
    try:
        yield
    finally:
        signal.signal(signal.SIGHUP, before)


def _seconds(name: str, default: float, text: str) -> Callable[[options.F], options.F]:
    kind = options.Seconds(high=86400)
    return click.option(name, type=kind, default=default, show_default=True, help=text)


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option(
    "--rounds", type=click.IntRange(1), metavar="N", help=f"How many to play. [default: {_ROUNDS}]"
)
@click.option("--seed", type=int, metavar="N", help="Fixes every round's plan. [default: random]")
@click.option("--round", "only", type=click.IntRange(1), metavar="N", help="Play only this round.")
@click.option(
    "--scenario",
    "scenarios",
    type=click.Choice(list(SCENARIOS)),
    metavar="NAME",
    multiple=True,
    help=f"Play only this one. May be repeated. Of: {', '.join(SCENARIOS)}.",
)
@click.option(
    "--signal",
    "stop_signal",
    metavar="NAME",
    default="TERM",
    show_default=True,
    callback=_signal,
    help="What stops the daemon.",
)
@click.option(
    "--expect-status",
    "statuses",
    type=click.IntRange(0, 255),
    metavar="N",
    multiple=True,
    help="A right exit status. May be repeated. [default: 0, or death by the stop signal]",
)
@_seconds("--deadline", Subject.deadline, "An exit that takes longer is a hang.")
@_seconds("--patience", Subject.patience, "How long it may take to connect, return or deliver.")
@_seconds("--max-outage", MAX_OUTAGE, "The longest wait under a fault.")
@click.option(
    "--max-failures", type=click.IntRange(1), metavar="N", help="Stop once N rounds have failed."
)
@click.option(
    "--broker-command",
    metavar="TEXT",
    help="A shell command that runs a broker on {port}. [default: the hub]",
)
@click.option(
    "--broker", metavar="URL", help="That broker's URL. [default: amqp://127.0.0.1:{port}]"
)
@click.option("--report", type=_FILE, help="Write the results here as JSON.")
@click.option("--junit", type=_FILE, help="Write the results here as JUnit XML.")
@click.option(
    "--artefacts",
    metavar="DIR",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="Keep failing rounds' output, stacks and state here. [default: a temporary folder]",
)
@options.as_json
@click.pass_context
def outage(
    ctx: click.Context,
    /,
    command: Sequence[str],
    rounds: int | None,
    seed: int | None,
    only: int | None,
    scenarios: Sequence[str],
    stop_signal: int,
    statuses: Sequence[int],
    deadline: float,
    patience: float,
    max_outage: float,
    max_failures: int | None,
    broker_command: str | None,
    broker: str | None,
    report: Path | None,
    junit: Path | None,
    artefacts: Path | None,
    as_json: bool,
) -> Exit:
    """Start and stop a daemon again and again, while its broker fails in different ways.

    The daemon finds the broker in STAYSAIL_BROKER, or through {url}, {host} and {port} in COMMAND.
    It fails on a hang, a crash, a wrong status, a traceback or a process left behind. One that uses
    Staysail also fails if it loses an event or does not come back. Exits 1 on any failure.
    """
    if only and rounds:
        raise click.UsageError("give --round or --rounds, not both")
    numbers = range(only or 1, (only or rounds or _ROUNDS) + 1)
    seed = int.from_bytes(os.urandom(3)) if seed is None else seed
    plans = (plan_round(seed, number, scenarios, max_outage) for number in numbers)
    subject = Subject(command, stop_signal, statuses, deadline, patience)
    artefacts = artefacts or Path(tempfile.gettempdir(), f"staysail-outage-{os.urandom(6).hex()}")
    for path in (report, junit):
        _write(path, b"")  # to fail now, and so that an earlier run's cannot pass for ours
    logging.getLogger("staysail.console").disabled = True  # our own subscriber's outages
    results: list[Result] = []
    error: BaseException | None = None
    with stoppable() as stop, _hangup_as_sigterm():
        stop.defer()

        def check() -> None:
            if stop.requested:
                raise KeyboardInterrupt("interrupted")

        try:
            with suite.open_broker(broker_command, broker, check) as (running, url):
                output.notice(f"playing {wording.counted(len(numbers), 'round')} with seed {seed}")
                setup = Setup(subject, running, url, check)
                if not setup.replays:
                    output.notice("a dialect has no replay, so events and comebacks go unchecked")
                for result in suite.play(setup, plans, artefacts):
                    results.append(result)
                    if result.failures:
                        result.replay = _replay(ctx, seed, result)
                    if as_json:
                        output.json_line(reports.round_record(result))
                    else:
                        _print_round(result, numbers[-1])
                    if sum(bool(each.failures) for each in results) == max_failures:
                        break
        except (KeyboardInterrupt, StaysailError) as caught:
            error = caught
        summary = reports.summarise(results, seed, str(error or ""))
        _write(report, reports.as_json(results, summary))
        _write(junit, reports.junit(results, summary))
        if as_json:
            output.json_line({"summary": summary})
        elif results:
            _print_summary(summary)
    if error:
        raise error
    return Exit.DONE if summary["passed"] else Exit.FAILED
