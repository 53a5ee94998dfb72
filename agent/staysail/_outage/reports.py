"""A run's results as JSON and as JUnit XML."""

import dataclasses
import json
import math
import sys
from collections.abc import Sequence
from typing import Any
from xml.etree import ElementTree

from .._schema.text import printable
from .plans import SCENARIOS
from .verdicts import Result

VERSION = 1


def percentile(values: Sequence[float], percent: float) -> float | None:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1] if values else None


def round_record(result: Result) -> dict[str, Any]:
    failures = [failure._asdict() for failure in result.failures]
    return {**dataclasses.asdict(result), "failures": failures, "passed": not failures}


def _totals(results: Sequence[Result]) -> dict[str, Any]:
    times = [result.exit_seconds for result in results if result.exit_seconds is not None]
    ranks = {"median": 50, "p99": 99, "max": 100}
    return {
        "rounds": len(results),
        "failed": sum(bool(result.failures) for result in results),
        "exit_seconds": {name: percentile(times, rank) for name, rank in ranks.items()},
    }


def summarise(results: Sequence[Result], seed: int, unfinished: str) -> dict[str, Any]:
    """``unfinished`` says why the run ended before its last round, if it did."""
    groups = {name: [each for each in results if each.scenario == name] for name in SCENARIOS}
    totals = _totals(results)
    return {
        "version": VERSION,
        "seed": seed,
        "passed": not (totals["failed"] or unfinished),
        "unfinished": unfinished or None,
        **totals,
        "scenarios": {name: _totals(group) for name, group in groups.items() if group},
    }


def as_json(results: Sequence[Result], summary: dict[str, Any]) -> bytes:
    records = [round_record(result) for result in results]
    return json.dumps({**summary, "results": records}, indent=2).encode() + b"\n"


def explain(result: Result) -> list[str]:
    """What somebody needs to follow up a failing round."""
    facts = [
        *result.failures,
        ("steps", "; ".join(result.steps)),
        *(("note", note) for note in result.notes),
        ("artefacts", result.artefacts),
        ("replay", result.replay),
    ]
    return [f"{title}: {text}" for title, text in facts if text]


def _text(*lines: str) -> str:
    # XML 1.0 has no way to write most control characters.
    return "\n".join(printable(line, sys.maxsize) for line in lines)


def junit(results: Sequence[Result], summary: dict[str, Any]) -> bytes:
    add, unfinished = ElementTree.SubElement, summary["unfinished"]
    counts = {
        "tests": str(len(results) + bool(unfinished)),
        "failures": str(summary["failed"]),
        "errors": str(int(bool(unfinished))),
        "time": f"{sum(result.seconds for result in results):.3f}",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = add(root, "testsuite", counts, name="staysail outage", skipped="0")
    add(add(suite, "properties"), "property", name="seed", value=str(summary["seed"]))
    for result in results:
        name, group = f"round {result.round}", f"outage.{result.scenario}"
        case = add(suite, "testcase", name=name, classname=group, time=f"{result.seconds:.3f}")
        if result.failures:
            code, message = result.failures[0]
            add(case, "failure", type=code, message=_text(message)).text = _text(*explain(result))
            add(case, "system-out").text = _text(*result.output)
    if unfinished:
        case = add(suite, "testcase", name="the whole run", classname="outage", time="0")
        add(case, "error", message=_text(unfinished))
    ElementTree.indent(root)
    return bytes(ElementTree.tostring(root, "utf-8", xml_declaration=True)) + b"\n"
