"""``staysail status``: this host's agents and their journals, with no broker."""

import dataclasses
import os
from datetime import UTC, datetime

import click

from .._errors import ConfigError
from .._journal.survey import FindingReport, SlotReport, survey
from .._runtime.options import default_state_dir
from . import options, output, wording
from .exits import Exit

#: A running agent saves its state every 10 seconds.
_OVERDUE = 30.0
_STYLES = {"running": "bold green", "stopped": "bold", "crashed": "bold red"}


def _findings(report: SlotReport) -> list[FindingReport]:
    """Those that the agent has raised, and what its state folder shows."""
    found = [("damaged-journal", text) for text in report.damage]
    if report.state == "crashed":
        text = "it ended without a goodbye; its next start delivers what it left"
        found.append(("unclean-exit", text))
    if report.state == "running":
        if report.link == "down":
            text = "its link to the broker is down; events are kept while it retries"
            found.append(("link-down", text))
        if report.journal not in ("", "ok"):
            found.append(("weak-journal", f"its events may not survive a crash: {report.journal}"))
        if report.last_seen and (datetime.now(UTC) - report.last_seen).total_seconds() > _OVERDUE:
            text = "it has stopped saving its state; it may be frozen, or its disk failing"
            found.append(("silent-agent", text))
    for stream in report.streams:
        if stream.damaged_bytes:
            size = wording.counted(stream.damaged_bytes, "damaged byte")
            text = f"stream {stream.stream} has {size}; any events there reach subscribers as a gap"
            found.append(("damaged-journal", text))
    return report.findings + [FindingReport(code, summary) for code, summary in found]


def _facts(report: SlotReport) -> list[tuple[str, str]]:
    seen, was = report.last_seen, "" if report.state == "running" else "was "
    losses = ", ".join(f"{count:,} {why}" for why, count in report.losses.items())
    size = sum(stream.size_bytes for stream in report.streams)
    stranded = sum(stream.in_ring for stream in report.streams)
    only = f" ({stranded:,} only in shared memory, which a reboot clears)" if stranded else ""
    error = report.last_error.removeprefix(f"{report.broker}: ")
    facts = [
        ("last seen", f"{seen:%Y-%m-%d %H:%M:%S} UTC, {wording.ago(seen)}" if seen else ""),
        ("link", f"{was}{report.link}, {report.broker}" if report.link else ""),
        ("past error" if report.link == "up" else "last error", error),
        ("backlog", wording.counted(report.backlog, "event") + only),
        ("losses", losses or "none"),
        ("journal", f"{size:,} bytes in {report.path}"),
        ("health", f"{was}{report.journal}" if report.journal else ""),
        *(("set aside", f"{path}, from a newer release") for path in report.newer),
    ]
    return [(title, text) for title, text in facts if text]


def _print(report: SlotReport, findings: list[FindingReport]) -> None:
    from .tables import Cell, Column, Row, paragraph, show

    run = f" (pid {report.pid}, epoch {report.epoch})" if report.pid else ""
    paragraph(f"{report.name}: {report.state}{run}", _STYLES.get(report.state, "bold"))
    rows: list[Row] = [*_facts(report)]
    for each in findings:
        raised = f" (raised {wording.ago(each.since)})" if each.since else ""
        rows.append((Cell("FINDING", "red"), f"{each.code}: {each.summary}{raised}"))
        rows += [("", line) for line in each.evidence]
        rows += [("advice", each.advice)] * bool(each.advice)
    show([Column("")] * 2, rows, indent=2)
    if not report.streams:
        return
    counts = [Column(title, numeric=True) for title in ("sound", "in ring", "unsent")]
    rows = [
        [
            each.stream,
            f"{each.first}-{each.last}" if each.first <= each.last else "none",
            *(f"{number:,}" for number in (each.records, each.in_ring, each.unsent)),
            Cell(f"{each.damaged_bytes:,}", "red" if each.damaged_bytes else ""),
        ]
        for each in report.streams
    ]
    output.line()
    show([Column("stream"), Column("range"), *counts, Column("damaged", "bytes", True)], rows, 2)


@click.command()
@click.argument("folder", metavar="[DIR]", required=False, type=click.Path(readable=False))
@options.as_json
def status(folder: str | None, as_json: bool) -> Exit:
    """Check the agents and journals in a state folder, with no broker, changing nothing.

    DIR is a state folder or one agent's folder in it. Exits 1 if there is a finding, such as
    damage, a crash or a link that is down.
    """
    folder = default_state_dir() if folder is None else folder
    if not folder:
        raise ConfigError("there is no state folder to read; give DIR, or set STAYSAIL_STATE_DIR")
    try:
        reports = survey(folder)
    except OSError as error:
        raise ConfigError(
            f"cannot read {folder}: {error.strerror}; give the agents' state folder, "
            "and run this as their user"
        ) from None
    if not reports:
        inner = os.path.join(folder, "staysail")
        hint = f"; try {inner}" if os.path.isdir(inner) else ""
        output.notice(f"no agent has kept its state in {folder}{hint}")
    found = not reports  # or a monitor that is given the wrong folder would stay green
    for index, report in enumerate(reports):
        findings = report.findings = _findings(report)
        found |= bool(findings)
        if as_json:
            record = dataclasses.asdict(report)
            del record["damage"]
            output.json_line(record)
            continue
        if index:
            output.line()
        _print(report, findings)
    return Exit.FAILED if found else Exit.DONE
