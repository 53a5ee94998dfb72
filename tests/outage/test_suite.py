"""``staysail outage`` as a user runs it: it passes sound daemons, and catches faulty ones."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import psutil
import pytest

from staysail._outage.plans import RECOVER, SCENARIOS, plan_round
from support.qmf_peers import PROGRAM as QMF_BROKER
from support.waiting import eventually

PYTHON = [sys.executable, "-P"]
FAULTY = Path(__file__).with_name("faulty")
BUSY = [*PYTHON, str(Path(__file__).parents[1] / "benchmarks" / "_busy_daemon.py")]
#: Behind a shell and in a session of its own, where only a walk of the whole tree finds it.
HUB = f"setsid {shlex.quote(sys.executable)} -m staysail hub --listen 127.0.0.1:{{port}} & wait"

CLIENT = """
import os, signal, socket, subprocess, sys, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM, signal.SIGINT])
{}
link = socket.create_connection((sys.argv[1], sys.argv[2]))
link.sendall(b"AMQP\\x03\\x01\\x00\\x00")
signal.sigwait([signal.SIGTERM, signal.SIGINT])
{}
"""
AGENT = """
import os, signal, sys, time, staysail
class Tick(staysail.Event, schema="test.tick"): pass
{}
while True:
    agent.emit(Tick())
    time.sleep(0.005)
"""


def client(before="", after=""):
    """A daemon that knows nothing of Staysail."""
    return [*PYTHON, "-S", "-c", CLIENT.format(before, after), "{host}", "{port}"]


def agent(start="agent = staysail.start()"):
    """One that leaves SIGTERM alone, and so runs no exit hook."""
    return [*PYTHON, "-c", AGENT.format(start)]


def faulty(name, *arguments):
    return [*PYTHON, str(FAULTY / f"{name}.py"), *arguments]


class Suite:
    """Runs the command with a temporary folder of its own, by which its processes are known."""

    def __init__(self, folder):
        self.folder, self.scratch = folder, folder / "tmp"
        self.scratch.mkdir()
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.env = os.environ | {"TMPDIR": str(self.scratch), "PATH": path}
        self._started = []

    def start(self, options, command):
        words = [*PYTHON, "-m", "staysail", "outage", *shlex.split(options), "--", *command]
        pipe = subprocess.PIPE
        process = subprocess.Popen(
            words, env=self.env, cwd=self.folder, stdout=pipe, stderr=pipe, text=True
        )
        self._started.append(process)
        return process

    def run(self, options, command):
        process = self.start(options, command)
        self.stdout, self.stderr = process.communicate()
        assert "Traceback" not in self.stderr
        return process.returncode

    def round(self, scenario, command, options="", seed=2):
        options = f"--json --seed {seed} --rounds 1 --scenario {scenario} {options}"
        status = self.run(options, command)
        result, last = map(json.loads, self.stdout.splitlines())
        assert (status, last["summary"]["failed"]) == ((0, 0) if result["passed"] else (1, 1))
        result["why"] = {failure["code"]: failure["message"] for failure in result["failures"]}
        return result

    def processes(self):
        everyone = psutil.process_iter(["environ", "status"])
        return [p for p in everyone if (p.info["environ"] or {}).get("TMPDIR") == str(self.scratch)]

    def rings(self):
        found = []
        for ring in Path("/dev/shm").glob(f"staysail-{os.geteuid()}-*"):
            try:
                with ring.open("rb") as file:
                    found += [ring] * (bytes(self.folder) in file.read(4096))
            except FileNotFoundError:
                continue
        return found

    def close(self):
        for process in self._started:
            with process:
                process.terminate()


@pytest.fixture
def suite(tmp_path, tmp_path_factory, monkeypatch):
    # Or each of these many starts might compile the package again.
    monkeypatch.setenv("PYTHONPYCACHEPREFIX", str(tmp_path_factory.getbasetemp() / "bytecode"))
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    made = Suite(tmp_path)
    yield made
    made.close()
    assert (made.processes(), made.rings()) == ([], [])
    assert not list(made.scratch.glob("staysail-round-*"))


@pytest.mark.timeout(400)
def test_a_sound_daemon_passes_every_scenario(suite):
    options = f"--seed 1 --rounds {len(SCENARIOS)} --max-outage 0.1 --expect-status 0"
    status = suite.run(f"{options} --deadline 30 --report r.json --junit out/r.xml", BUSY)
    assert status == 0, suite.stdout + suite.stderr
    assert suite.stdout.endswith(f"{len(SCENARIOS)} rounds passed, with seed 1\n")
    report = json.loads((suite.folder / "r.json").read_text())
    assert list(report["scenarios"]) == list(SCENARIOS)
    for result in report["results"]:
        assert f"emitted {result['events']}" in result["output"]
        assert result["exit_seconds"] > 0
    cases = ElementTree.parse(suite.folder / "out/r.xml").findall("testsuite/testcase")
    assert [len(case) for case in cases] == [0] * len(SCENARIOS)


def test_a_blocking_proton_close_hangs_on_a_frozen_broker(suite):
    options = f"--deadline 0.5 --broker-command {shlex.quote(HUB)} --junit r.xml --artefacts kept"
    result = suite.round("frozen", faulty("blocking_close"), options)
    assert list(result["why"]) == ["hang"]
    stacks = (suite.folder / result["artefacts"] / "stacks.txt").read_text()
    assert "wchan:" in stacks
    assert " in close\n" in stacks
    failure = ElementTree.parse(suite.folder / "r.xml").find(".//failure")
    assert failure.get("type") == "hang"
    assert result["replay"] in failure.text


def test_an_exit_hook_in_the_wrong_order_crashes(suite):
    # It uses freed memory. About one time in fifty that raises in its thread, and does not crash.
    for _ in range(5):
        result = suite.round("frozen", faulty("hook_order"), "--deadline 30")
        if result["status"]:
            break
        assert list(result["why"]) == ["traceback"]
    assert result["status"] in (-signal.SIGABRT, -signal.SIGSEGV)
    assert "after SIGTERM" in result["why"]["crash"]


def test_a_non_daemon_thread_hangs(suite):
    command = faulty("non_daemon_thread", "{host}", "{port}")
    result = suite.round("authenticating", command, "--deadline 0.5")
    assert list(result["why"]) == ["hang"]
    stacks = Path(result["artefacts"], "stacks.txt").read_text()
    assert " in stay_connected\n" in stacks
    assert " in _shutdown\n" in stacks


@pytest.mark.parametrize(
    ("how", "why"),
    [("overflow", "never arrived"), ("last", "1 of the 2 events"), ("journal", "in no journal")],
)
def test_dropped_events_are_missed(suite, how, why):
    seed = next(s for s in range(99) if RECOVER in plan_round(s, 1, ["thaw"]).steps)
    result = suite.round("thaw", faulty("drops_events", how), "--max-outage 0.01", seed)
    assert list(result["why"]) == ["missing-event"]
    assert why in result["why"]["missing-event"]


def test_events_outlive_a_default_sigterm(suite):
    result = suite.round("frozen", agent())
    assert (result["why"], result["status"]) == ({}, -signal.SIGTERM)
    assert result["events"] > 0


def test_a_state_folder_of_the_daemons_own_is_found_and_kept(suite):
    command = agent("agent = staysail.start(name='mine', state_dir='own')")
    result = suite.round("frozen", command, "--signal kill")
    assert (result["why"], result["status"]) == ({}, -signal.SIGKILL)
    assert result["events"] > 0
    assert list((suite.folder / "own/mine").glob("*.ring"))


def test_a_daemon_that_does_not_come_back_fails(suite):
    start = "if os.listdir(os.environ['STAYSAIL_STATE_DIR']): sys.exit(3)\nagent = staysail.start()"
    result = suite.round("frozen", agent(start))
    assert result["why"]["status"].startswith("on its second start, it exited with status 3")


def test_an_agent_that_never_reconnects_fails(suite):
    start = "import staysail._protocol.backoff as b; b.Backoff.delay = lambda *a, **k: 999\n"
    seed = next(s for s in range(99) if RECOVER in plan_round(s, 1, ["reset"]).steps)
    result = suite.round("reset", agent(start + "agent = staysail.start()"), "--patience 4", seed)
    assert list(result["why"]) == ["no-comeback"]


def test_a_dialects_url_reaches_the_daemon_and_its_events_go_unchecked(suite):
    broker = shlex.quote(shlex.join([*QMF_BROKER, "{port}"]))
    options = f"--broker-command {broker} --broker qmf2://127.0.0.1:{{port}}"
    command = agent("print(os.environ['STAYSAIL_BROKER'], flush=True); agent = staysail.start()")
    result = suite.round("frozen", command, options)
    assert (result["why"], result["notes"], result["events"]) == ({}, [], None)
    assert result["output"][0].startswith("qmf2://127.0.0.1:")
    assert "events and comebacks go unchecked" in suite.stderr


def test_a_process_left_behind_is_found_after_a_double_fork_and_setsid(suite):
    command = client(before="subprocess.run('setsid sleep 987 &', shell=True)")
    assert "(sleep 987)" in suite.round("connecting", command)["why"]["left-behind"]


@pytest.mark.parametrize(
    ("script", "stop"),
    [('"$@"; exit $?', "TERM"), ('"$@"; exit $?', "INT"), ('setsid "$@" &', "TERM")],
)
def test_the_status_is_that_of_the_daemon_behind_a_shell(suite, script, stop):
    command = ["sh", "-c", script, "sh", *client("time.sleep(0.1)", "sys.exit(42)")]
    result = suite.round("connecting", command, f"--signal {stop} --expect-status 42")
    assert (result["why"], result["status"]) == ({}, 42)


def test_the_printed_command_replays_the_failing_round(suite):
    command = client(after="import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()")
    options = "--scenario connecting --scenario authenticating --signal INT --max-failures 1"
    assert suite.run(options, command) == 1
    first = suite.stdout.splitlines()
    (replay,) = (line.removeprefix("    replay: ") for line in first if "replay: " in line)
    again = subprocess.run(["bash", "-c", replay], env=suite.env, capture_output=True, text=True)
    assert again.returncode == 1
    assert first[1].startswith("    traceback: ")
    assert again.stdout.splitlines()[1:3] == first[1:3]
    assert f"    replay: {replay}\n" in again.stdout


@pytest.mark.parametrize("command", [["sleep", "987"], ["true"]])
def test_a_daemon_that_never_reaches_the_proxy_fails_the_run(suite, command):
    assert suite.run("--patience 0.2 --scenario steady", command) == 1
    assert "never-connected: it did not reach the proxy" in suite.stdout
    assert "1 of 1 round failed" in suite.stdout


@pytest.mark.parametrize(
    ("options", "command", "cause"),
    [
        ("", "./absent", "cannot start ./absent: No such file or directory"),
        ("--broker-command 'echo no {port}; exit 9'", "true", "exited with status 9"),
        ("--junit /dev/null/r.xml", "true", "cannot write /dev/null/r.xml"),
        ("--broker-command {port} --broker qmf2s://127.0.0.1:{port}", "true", "neither TLS nor"),
        ("--broker amqp://127.0.0.1:{port}", "true", "add --broker-command"),
        ("--signal STOP", "true", "SIGSTOP cannot end a process"),
    ],
)
def test_bad_usage_names_its_cause(suite, options, command, cause):
    assert suite.run(options, [command]) == 2
    assert cause in suite.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_frozen_broker_no_process_and_no_ring(suite, how):
    broker = f"--broker-command {shlex.quote(HUB)}" * (how == signal.SIGINT)
    command = agent("os.system('setsid sleep 987 &')\nagent = staysail.start()")
    process = suite.start(f"--scenario frozen --max-outage 1h --report r.json {broker}", command)
    eventually(lambda: any(p.info["status"] == psutil.STATUS_STOPPED for p in suite.processes()))
    assert suite.rings()
    process.send_signal(how)
    assert "interrupted" in process.communicate()[1]
    assert process.returncode == 1
    assert json.loads((suite.folder / "r.json").read_text())["unfinished"] == "interrupted"
