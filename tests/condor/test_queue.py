"""``staysail condor queue``."""

import gzip
import os

import pytest

from support.command import Command
from support.job_queue import CLAIM, KEY, change, cluster, header, transaction

QUEUE = (
    header()
    + transaction(cluster(9, 2, Rank="Memory * 2", Nice="false", ClaimId=CLAIM, Env=f'"K={KEY}"'))
    + transaction(cluster(10, 1, 5), change("10.1", HoldReason='"no \x1b[2J disk"'))
)


@pytest.fixture
def path(tmp_path):
    (made := tmp_path / "job_queue.log").write_text(QUEUE)
    return made


def run(*arguments, status=0, saying=(), **options):
    with Command("condor", "queue", *map(str, arguments), **options) as command:
        command.ends(status, *saying)
        return command.records if "--json" in arguments else command.out


def test_the_table_is_in_order_safe_for_a_terminal_and_ends_with_totals(path):
    path.write_text(QUEUE + "105\n102 9.0\n")
    lines = run(path, saying=["the last 12 bytes are left out"]).splitlines()
    assert [line.split()[:3] for line in lines[1:4]] == [
        ["9.0", "kim", "running"],
        ["10.0", "kim", "idle"],
        ["10.1", "kim", "held"],
    ]
    assert "\x1b" not in lines[3] and lines[3].endswith("[2J disk")
    assert lines[-1] == "3 jobs: 1 idle, 1 running, 1 held"


def test_json_has_literals_as_values_expressions_as_text_and_no_secret(path):
    path.write_bytes(gzip.compress(QUEUE.encode()))
    ad = {"ClusterId": 9, "Owner": "kim", "Cmd": "/bin/sleep", "QDate": 1798189204, "ProcId": 0}
    ad |= {"JobStatus": 2, "Rank": "Memory * 2", "Nice": False}
    assert run(path, "--json")[0] == {"id": "9.0", "status": "running", "ad": ad}


def test_totals_count_what_the_constraints_chose():
    constraints = "--constraint", "ClusterId == 10", "--constraint", "JobStatus > 1"
    (totals,) = run("-", "--totals", "--json", *constraints, stdin=QUEUE)
    assert {name: count for name, count in totals.items() if count} == {"jobs": 1, "held": 1}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "there is no record in it"),
        ("12/25/26 06:03:12 Starting\n", "is not a job queue: line 1"),
        (f"{header()}103 1.0 {KEY}\n", "is damaged at line 3"),
        (None, "No such file"),
    ],
    ids=["empty", "log", "damaged", "missing"],
)
def test_a_file_that_is_no_queue_is_bad_input(path, content, cause):
    path.unlink() if content is None else path.write_text(content)
    assert run(path, status=2, saying=[cause]) == ""


def test_only_a_constraint_needs_the_bindings(path, tmp_path):
    for name in ("classad2", "htcondor2"):
        (tmp_path / f"{name}.py").write_text("raise ImportError('not installed')")
    env = {"PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")])}
    assert run(path, "--totals", env=env).startswith("3 jobs")
    run(path, "--constraint", "true", env=env, status=2, saying=["its extra condor"])
