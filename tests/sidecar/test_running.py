"""The sidecar above a command: its streams, signals, tree and exit."""

import fcntl
import os
import random
import re
import signal
import subprocess
import sys
import termios
from pathlib import Path

import psutil
import pytest

from staysail import FailedError
from support.sidecars import COMMAND, EXITED, STARTED, Sidecar, is_gone
from support.waiting import PATIENCE, eventually

#: Prints the name of each signal. SIGUSR2 ends it.
LISTENER = """
import signal
wanted = {signal.SIGHUP, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGWINCH}
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("listening", flush=True)
while (got := signal.sigwaitinfo(wanted)).si_signo != signal.SIGUSR2:
    print(signal.Signals(got.si_signo).name, "from", got.si_pid, flush=True)
"""
#: A child, an orphan and an orphan in a session of its own. All ignore SIGTERM.
STUBBORN = "trap '' TERM; sleep 999 & (sleep 999 &); (setsid sleep 999 &); echo up; wait"
_PATCHED = """
import os, runpy, sys
from staysail._sidecar import runner
{}
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""
#: A process on a dead mount cannot be made without one.
DEAF_TO_SIGKILL = _PATCHED.format("""
runner._KILL_PATIENCE, kill = 0.1, os.kill
os.kill = lambda pid, number: number == 9 or kill(pid, number)
""")
#: To the supervisor, its deadline for SIGKILL has passed long ago.
PAUSED_AT_THE_DEADLINE = _PATCHED.format("""
begin = runner.Runner._begin_stopping
def late(self):
    begin(self)
    self._kill_at -= 3600
runner.Runner._begin_stopping = late
""")


def shell(site, script, *flags, **options):
    return Sidecar(site, *flags, "--", "sh", "-c", script, **options)


def descendants(sidecar):
    return [each.pid for each in psutil.Process(sidecar.process.pid).children(recursive=True)]


def test_bytes_pass_through_to_a_slow_reader_and_the_status_is_the_commands(hub_site):
    data, pipes = random.Random(1).randbytes(3_000_000), subprocess.PIPE
    side = shell(hub_site, "cat; printf 'a\\377' >&2; exit 7", stdin=pipes, stdout=pipes)

    assert side.process.communicate(data, PATIENCE)[0] == data
    assert (side.status, side.output) == (7, "a\ufffd")


def test_a_crash_is_an_event_with_the_signal_and_the_last_lines(hub_site):
    side = shell(hub_site, "ulimit -c 0; seq 100; echo oh >&2; printf no; kill -SEGV $$")

    assert side.status == 128 + signal.SIGSEGV
    exited = side.revive().record(EXITED)
    assert exited.severity == "error"
    assert (exited.values["status"], exited.values["signal"]) == (None, "SIGSEGV")
    assert exited.values["last_lines"] == [*map(str, range(83, 101)), "oh", "no"]


def test_a_core_dump_is_reported(hub_site, tmp_path):
    script = "ulimit -c $(ulimit -Hc); kill -ABRT $$"
    if Path("/proc/sys/kernel/core_pattern").read_text()[0] in "|/@":
        pytest.skip("core dumps would land outside the test's folder")
    side = shell(hub_site, script, cwd=tmp_path)

    assert side.revive().event(EXITED)["core_dumped"] == any(tmp_path.iterdir())


def test_a_command_that_cannot_be_run(hub_site, tmp_path):
    (tmp_path / "plain").touch()
    absent = Sidecar(hub_site, "--restart", "always", "--", tmp_path / "absent", name="one")
    plain = Sidecar(hub_site, "--", tmp_path / "plain", name="two")

    assert (absent.status, plain.status) == (127, 126)
    assert "absent: No such file" in absent.output and "plain: Permission denied" in plain.output


def test_the_command_starts_clean_and_without_what_is_ours(hub_site):
    secrets = {"STAYSAIL_PASSWORD": "s3cret", "CONDOR_PRIVATE_INHERIT": "s3cret", "KEPT": "yes"}
    secrets |= {"STAYSAIL_BROKER": "amqp://me:s3cret@127.0.0.1:1", "LANG": "C", "LC_ALL": ""}
    before = ["env", "-u", "LC_CTYPE", "--ignore-signal=HUP,INT,CHLD", "--block-signal=USR1"]
    files = "/proc/self/status", "/proc/self/environ"
    side = Sidecar(hub_site, "cat", *files, b"\xff".decode(errors="surrogateescape"),
                   env=secrets, before=before)  # fmt: skip

    assert side.status == 1  # cat's, for the odd name
    for expected in (f"SigBlk:\t{0:016}", "KEPT=yes", "STAYSAIL_SOCKET=/"):
        assert expected in side.output
    ignored = int(side.output.partition("SigIgn:")[2].split()[0], 16)
    assert ignored & ~(3 << 31) == 0  # under make, glibc leaves its own 32 and 33 ignored
    for unwanted in ("s3cret", "STAYSAIL_NAME", "LC_CTYPE"):
        assert unwanted not in side.output


def test_signals_are_forwarded_and_a_terminals_arrive_once(hub_site):
    master, slave = os.openpty()
    side = Sidecar(
        hub_site,
        *("--stop-timeout", "1h", "--", sys.executable, "-c", LISTENER),
        stdin=slave,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    )
    side.callback(os.close, master)
    os.close(slave)
    side.await_text("listening")
    for number in (signal.SIGHUP, signal.SIGUSR1):
        side.signal(number).await_text(f"{number.name} from {side.process.pid}")

    os.write(master, b"\x03")
    side.await_text("SIGINT from 0")

    assert side.event("staysail.stop_signal")["origin"] == "terminal"
    assert side.signal(signal.SIGUSR2).status == 0
    assert side.output.count("SIGINT") == 1


def test_a_stop_escalates_takes_the_whole_tree_and_names_its_sender(hub_site):
    side = shell(hub_site, STUBBORN, "--stop-timeout", "0.2")
    side.await_text("up")
    tree = eventually(lambda: len(found := descendants(side)) == 4 and found)
    script = f"kill {side.process.pid}; read _"

    with subprocess.Popen(["sh", "-c", script, "--password=s3cret"], stdin=subprocess.PIPE) as sh:
        assert side.status == 128 + signal.SIGKILL

    assert all(map(is_gone, tree))
    told = side.revive().event("staysail.stop_signal")
    assert (told["signal"], told["sender_pid"], told["sender_uid"]) == (
        "SIGTERM", sh.pid, os.getuid()
    )  # fmt: skip
    assert script in told["sender_command"] and "s3cret" not in str(told)
    assert told["ancestors"][0].startswith(f"{os.getpid()} ")
    exited = side.event(EXITED)
    assert (exited["stopped_by"], exited["killed"]) == ("signal", True)


def test_a_process_that_outlives_sigkill_is_a_finding_that_outlasts_the_sidecar(hub_site):
    before = [sys.executable, "-c", DEAF_TO_SIGKILL]
    script = "trap '' TERM; sleep 999 & echo $! up; read _"
    flags = "--stop-timeout", "0.01"
    side = shell(hub_site, script, *flags, before=before, stdin=subprocess.PIPE)
    side.await_text("up")
    orphan = psutil.Process(int(re.search(r"(\d+) up", side.output)[1]))
    side.callback(orphan.kill)
    side.process.stdin.close()

    finding = side.event("staysail.finding_raised")

    assert (finding["code"], finding["evidence"]) == ("unkillable-process", [f"pid {orphan.pid}"])
    assert side.signal().status == 1
    assert "unkillable-process: cleared" not in side.output


def test_a_sidecar_that_is_paused_past_its_deadline_still_kills(hub_site):
    before = [sys.executable, "-c", PAUSED_AT_THE_DEADLINE]
    side = shell(hub_site, STUBBORN, "--stop-timeout", "0.01", before=before)
    side.await_text("up")
    tree = eventually(lambda: len(found := descendants(side)) == 4 and found)

    assert side.signal().status == 128 + signal.SIGKILL

    assert all(map(is_gone, tree)) and "unkillable" not in side.output


def test_the_last_lines_of_the_commands_log_are_events(hub_site, tmp_path):
    (config := tmp_path / "side.toml").write_text(
        """[command]
        run = ["sh", "-c", "read _; echo FATAL >> log"]
        log = [{path = "log", pattern = [{name = "fatal", regex = "FATAL"}]}]
        """
    )
    (tmp_path / "log").touch()
    side = Sidecar(hub_site, "--config", config, stdin=subprocess.PIPE)
    eventually(lambda: [each["logs"] for each in side.objects("process.daemon")] == [{"log": "ok"}])

    side.process.stdin.close()

    assert side.revive().event("process.log_match")["line"] == "FATAL"


def test_what_a_command_leaves_behind_is_stopped_but_not_what_was_there_before(hub_site):
    before = ["sh", "-c", 'sleep 999 & echo $!; exec "$@"', "-"]
    side = shell(hub_site, "setsid sleep 999 & echo $!", before=before)

    assert side.status == 0
    bystander, leftover = map(int, side.output.split()[:2])
    survived = not is_gone(bystander)
    os.kill(bystander, signal.SIGKILL)
    assert survived and is_gone(leftover)
    assert "must stay in the foreground" in side.output


def test_the_command_dies_with_a_killed_sidecar(hub_site):
    side = shell(hub_site, "trap '' TERM; echo $$ up; exec sleep 999")
    side.await_text("up")

    side.signal(signal.SIGKILL)

    eventually(lambda: is_gone(int(side.output.split()[0])))


@pytest.mark.parametrize("own_proc", [["--mount-proc"], []])
def test_as_pid_1_it_reaps_and_stops(hub_site, own_proc):
    before = ["unshare", "--map-current-user", "--pid", "--kill-child", *own_proc]
    if refusal := subprocess.run([*before, "true"], capture_output=True, text=True).stderr:
        pytest.skip(f"no PID namespace can be made here: {refusal}")
    script = "(true &); (setsid sleep 999 &); echo $PPID up; exec sleep 999"
    side = shell(hub_site, script, before=before)
    side.await_text("1 up")
    (init,) = psutil.Process(side.process.pid).children()
    eventually(lambda: [each.name() for each in init.children()] == ["sleep", "sleep"])

    init.terminate()

    assert side.status == 128 + signal.SIGTERM


def test_unread_output_stalls_only_the_command(hub_site):
    side = Sidecar(hub_site, "yes", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    first = side.event(STARTED)["pid"]
    eventually(lambda: side.call("tail", lines=2) == ["y", "y"])

    assert side.call("restart") != first
    assert side.event(EXITED)["stopped_by"] == "operator"
    assert side.signal().status == 128 + signal.SIGTERM


def test_a_closed_output_is_the_commands_to_notice(hub_site):
    piped = Sidecar(hub_site, "yes", stdout=subprocess.PIPE)
    piped.process.stdout.close()
    closed = shell(hub_site, "echo x; exit 4", before=["sh", "-c", 'exec "$@" <&- >&- 2>&-', "-"])

    assert (piped.status, closed.status) == (128 + signal.SIGPIPE, 4)


def test_operators_stop_start_and_signal_it(hub_site):
    side = Sidecar(hub_site, "sh", "-c", "exec sleep 999", "--token", "s3cret")
    started = side.event(STARTED)
    assert "s3cret" not in started["command"]
    assert side.call("start") == side.call("signal", signal="stop") == started["pid"]
    with pytest.raises(FailedError, match="not a signal"):
        side.call("signal", signal="0")

    assert side.call("stop") == "died of SIGTERM"  # though it was frozen

    assert [(each["state"], each["pid"]) for each in side.objects(COMMAND)] == [("stopped", None)]
    for method, arguments in (("signal", {"signal": "HUP"}), ("stop", {})):
        with pytest.raises(FailedError, match="sh is not running") as caught:
            side.call(method, **arguments)
        assert caught.value.code == "not-running"
    pid = side.call("start")
    eventually(lambda: [each["pid"] for each in side.objects("process.daemon")] == [pid])
    side.call("stop")
    assert side.signal(signal.SIGQUIT).status == 0


def test_restarts_back_off_and_a_loop_is_a_finding(hub_site, tmp_path):
    config = tmp_path / "side.toml"
    config.write_text(
        """[command]
        run = ["sh", "-c", "echo >> runs; test $(wc -l < runs) -gt 5"]
        restart = "on-failure"
        restart_delay = "20ms"
        """
    )
    side = Sidecar(hub_site, "--config", config)

    assert side.status == 0
    assert "crash-loop: sh has ended 5 times" in side.output
    side.revive()
    pairs = [(side.record(STARTED), side.record(EXITED)) for _ in range(6)]
    assert [exited.values["status"] for _, exited in pairs] == [1, 1, 1, 1, 1, 0]
    assert (pairs[5][0].time - pairs[4][1].time).total_seconds() >= 0.32


def test_a_failing_probe_of_the_command_keeps_its_own_status(hub_site, tmp_path):
    config = tmp_path / "side.toml"
    config.write_text(
        """[command]
        run = "sleep 999"
        start_grace = "1ms"
        probe = [{command = "exit 9", interval = 0.1, timeout = 30}]
        """
    )
    side = Sidecar(hub_site, "--config", config)

    finding = side.event("staysail.finding_raised")

    assert finding["code"] == "stuck-daemon" and "status 9" in str(finding)
