"""``staysail condor diagnose``, as a process."""

import gzip
import os
import signal

import pytest

from support.command import Command
from support.condor_logs import boot, died, shadows, stop, written
from support.waiting import eventually


@pytest.fixture
def diagnose(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    started = []

    def run(*arguments, **options):
        started.append(Command("condor", "diagnose", *arguments, **options))
        return started[-1]

    yield run
    for command in started:
        with command:
            assert "Traceback" not in command.so_far, command.so_far


def test_a_folder_and_a_pipe_give_findings_with_file_and_line(diagnose, tmp_path):
    (log := tmp_path / "log").mkdir()
    (log / "MasterLog").write_text(written([*boot(0), died(900)]))
    (log / "history").write_text("Owner = 1\n")
    os.mkfifo(log / "procd_pipe")
    # The bindings must not be needed.
    for name in ("htcondor2", "classad2"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit(9)")
    run = diagnose(
        *("log", "-", "--json", "--storm-shadows", 3),
        stdin=written(shadows(3, 4)),
        env={"PYTHONPATH": str(tmp_path)},
    )
    storm, crash = run.ends(1, "no daemon logs: history").records
    assert (storm["finding"], crash["finding"]) == ("shadow-storm", "crash")
    assert crash["evidence"] == [f"log/MasterLog:5: {written([died(900)]).strip()}"]
    assert storm["evidence"][0].startswith("(stdin):2: ")


def test_a_terminal_gets_progress_and_no_raw_text_or_claim_id(diagnose, tmp_path):
    at, text = died(0)
    claim = '<10.0.0.1:9618>#1700000000#7#[Encryption="YES";]deadbeef'
    (tmp_path / "m").write_text(written([(at, f"{text} \x1b]0;title\x07 [red]{claim}")]))
    run = diagnose("m", terminal=(24, 100)).ends(1, "Judging", "\\x1b]0;title", "[red]", "#7#...")
    assert "\x1b]0" not in run.out
    assert "deadbeef" not in run.out


def test_every_bad_input_is_named_and_the_rest_is_still_read(diagnose, tmp_path):
    (tmp_path / "notes").write_text("hello\n")
    (tmp_path / "empty").mkdir()
    (tmp_path / "m").write_text(written([died(0)]))
    diagnose("notes", "absent", "empty", "m").ends(
        2,
        "notes: nothing in it is recognised",
        "cannot read absent: No such file",
        "empty: there is no HTCondor daemon log",
        "m:1: 04/13/26",
    )


def test_only_a_log_read_in_full_gets_a_clean_bill(diagnose, tmp_path):
    packed = gzip.compress(written([*boot(0), *stop(900, sender=1)]).encode())
    (tmp_path / "whole").write_bytes(packed)
    (tmp_path / "part").write_bytes(packed[:-20])
    whole, part = diagnose("whole"), diagnose("part")
    whole.ends(0, "No findings in 1 file.")
    assert not part.ends(2, "part was read only in part: it is cut short").out


def test_a_real_pools_crash_and_early_stop(diagnose, make_pool):
    pool = make_pool({"DAEMON_LIST": "MASTER SCHEDD"})
    os.kill(pid := pool.pid("schedd"), signal.SIGSEGV)
    eventually(lambda: "died due to" in pool.log_of("master").read_text())
    pool.stop()
    crash, early = diagnose(pool.log, "--json").ends(1).records
    assert crash["summary"] == f"the schedd (pid {pid}) died of signal 11"
    assert any("SchedLog" in line and "Stack dump" in line for line in crash["evidence"])
    assert early["finding"] == "early-stop"
    assert f"SIGQUIT from pid {os.getpid()}" in early["summary"]
