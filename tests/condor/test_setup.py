"""Setting the plugin up, and the old names and settings."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import staysail
from staysail_plugins.condor import agent_defaults, logged, old_names, publishing
from staysail_plugins.condor.hook import build
from staysail_plugins.condor.job_server import JobServer
from staysail_plugins.condor.queue.objects import Submission
from staysail_plugins.condor.settings import SCHEDULING
from support.command import Command
from support.condor_pool import USER
from support.waiting import PATIENCE, eventually, until

DOCS = Path(__file__).parents[2] / "docs"
PAGE = (DOCS / "condor.md").read_text()
CLASSES = {c.__staysail_name__: c for c in (*publishing.CLASSES.values(), JobServer, Submission)}


def test_the_printed_lines_run_the_sidecar_under_the_master(hub_site, make_pool, tmp_path):
    # With a shared port, as pools have by default.
    config = {"DAEMON_LIST": "MASTER COLLECTOR SCHEDD", "USE_SHARED_PORT": "true"}
    pool = make_pool(config, start=False)
    pool.configure({"SHARED_PORT_PORT": pool.port})
    build(plugin := pool.folder / "staysail-condor.so")
    file = tmp_path / """it's "my" sidecar.toml"""
    file.write_text(
        f'broker = "{hub_site.broker.url}"\nname = "submit"\nsocket = false\n'
        f'operators = ["{hub_site.broker.user}"]\nstate_dir = "state"\n'
        f"[plugins.condor]\ntimeout = {PATIENCE}\n"
    )
    with Command("condor", "config", "--config", file, "--load", plugin) as command:
        pool.config_file.write_text(pool.config_file.read_text() + command.ends(0).out)
    pool.start()
    job, console = f"{pool.submit(user=USER)}.0", hub_site.console()
    eventually(lambda: any("condor.job" in each.schemas for each in console.agents("submit")))
    eventually(lambda: console.get("condor.job").items)

    with Command(
        *("call", "submit", "condor.scheduler", "hold_job", f"id={job}", "reason=fills the disk"),
        *("--broker", hub_site.broker.url, "--timeout", PATIENCE),
    ) as command:
        command.ends(0)
    assert pool.jobs()[job]["HoldReason"].startswith("fills the disk")
    for daemon in ("schedd", "collector"):
        assert str(plugin) in Path(f"/proc/{pool.pid(daemon)}/maps").read_text()
    check = re.search(r"(?m)^grep .*", (DOCS / "condor-hook.md").read_text())[0]
    assert "writing to" in pool.run("sh", "-c", check)
    with console.events(schema="condor.daemon_started", from_start=True) as events:
        until(events, lambda event: event.values["pid"] == pool.pid("schedd"))
    with pytest.raises(staysail.FailedError, match=r"daemons: COLLECTOR, SCHEDD$"):
        console.call("submit", "condor.master", "stop", {"subsystem": "STAYSAIL"})

    assert pool.stop(fast=False) == 0
    eventually(lambda: console.agents("submit")[0].state == "stopped")


def test_the_printed_lines_keep_other_plugins_and_the_sidecars_last_words(make_pool, tmp_path):
    pool = make_pool({"DAEMON_LIST": "MASTER", "PLUGINS": "/site.so"}, start=False)
    (file := tmp_path / "sidecar.toml").write_text("brokr = 1\n")
    with Command("condor", "config", "--config", file, "--load", "/ours.so") as command:
        pool.config_file.write_text(pool.config_file.read_text() + command.ends(0).out)
    listed = pool.run("condor_config_val", "-subsystem", "SCHEDD", "PLUGINS")
    assert listed.split() == ["/site.so", "/ours.so"]
    pool.start()
    log = pool.log / "StaysailLog"
    eventually(lambda: log.exists() and "brokr: there is no such key" in log.read_text())


@pytest.mark.parametrize("plant", [os.symlink, os.link, lambda _, path: os.mkfifo(path)])
def test_the_log_is_never_another_file(tmp_path, plant):
    (other := tmp_path / "other").write_text("kept")
    plant(other, log := tmp_path / "log")
    for text in (b"one ", b"two"):
        with open(logged.open_log(str(log)), "wb") as file:
            file.write(text)
    assert (other.read_text(), log.read_text()) == ("kept", "one two")


def test_a_host_with_no_htcondor_is_told_what_to_set(tmp_path):
    environment = {"CONDOR_CONFIG": os.devnull, "PATH": str(tmp_path)}
    command = [sys.executable, "-m", "staysail", "condor", "safe-mode", "status"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "no condor_config was found" in done.stderr


def test_a_plugin_is_loaded_only_when_asked_for(tmp_path, monkeypatch):
    (tmp_path / "staysail-condor.so").touch()
    monkeypatch.chdir(tmp_path)
    with Command("condor", "config") as command:
        assert str(tmp_path) not in command.ends(0, "DAEMON_LIST").out


def test_lines_that_would_be_misread_are_not_printed():
    with (
        Command("condor", "config", "--config", "/a\nb = c") as line_end,
        Command("condor", "config", "--load", "/a,b.so") as comma,
        Command("condor", "config", "--broker", "amqp://kim:hush@host") as password,
    ):
        for command in (line_end, comma, password):
            assert command.ends(2).out == "" and "hush" not in command.err


_OLD = """
QMF_BROKER_HOST = old.example.org
QMF_BROKER_PORT = 5673
QMF_BROKER_USERNAME = kim@QPID
QMF_BROKER_PASSWORD_FILE = /etc/condor/qmf
QMF_UPDATE_INTERVAL = 7
"""


def test_the_old_settings_come_last(tmp_path):
    (file := tmp_path / "condor_config").write_text(_OLD)
    settings = {"config": str(file)}
    broker = "amqp://kim%40QPID@old.example.org:5673"
    assert agent_defaults(settings, {}) == {
        "broker": broker,
        "password_file": "/etc/condor/qmf",
        "heartbeat": 7,
        "publish_interval": 7,
    }
    assert agent_defaults(settings, {"broker": "x", "heartbeat": 1}) == {"publish_interval": 7}
    check = ("sidecar", "--plugin", "condor", "--check", "--json")
    with Command(*check, env={"CONDOR_CONFIG": str(file)}) as command:
        assert "old.example.org:5673" in json.loads(command.ends(0).out)["brokers"][0]

    file.write_text(_OLD + "QMF_BROKER_AUTH_MECH = GSSAPI\n")
    with pytest.raises(staysail.ConfigError, match="QMF_BROKER_AUTH_MECH"):
        agent_defaults(settings, {})


def _each(pattern):
    """Expand braces, as a shell does."""
    if not (found := re.search(r"\{(.*?)\}", pattern)):
        return [pattern]
    return [n for part in found[1].split(",") for n in _each(pattern.replace(found[0], part, 1))]


_DAEMON = """Pool System Name MyAddress Condor{Platform,Version} DaemonStartTime
    MonitorSelf{Age,CPUUsage,ImageSize,RegisteredSocketCount,ResidentSetSize,Time} """
#: The schema of HTCondor 8.0's plugins. A method's arguments follow it after slashes.
_OLD_SCHEMA = {
    "master": _DAEMON + "Machine RealUid {Start,Stop}/Subsystem",
    "collector": _DAEMON + "{Running,Idle}Jobs Hosts{Total,Claimed,Unclaimed,Owner}",
    "negotiator": _DAEMON
    + """Machine Time End Period Duration Phase{1,2,3,4}Duration Matches MatchRate{,Sustained}
        Rejections SlotShareIter Num{Schedulers,IdleJobs,JobsConsidered} ActiveSubmitterCount
        Submitters{Failed,OutOfTime,ShareLimit} {Total,Candidate,Trimmed}Slots GetLimits
        SetLimit/Name/Max Get{Stats,RawConfig}/Name SetPriority/Name/Priority SetUsage/Name/Usage
        SetPriorityFactor/Name/PriorityFactor SetRawConfig/Name/Value Reconfig""",
    "scheduler": _DAEMON
    + """Machine JobQueueBirthdate MaxJobsRunning WindowedStatWidth NumUsers TotalJobAds
        Total{Held,Idle,Removed,Running}Jobs UpdateInterval ShadowExceptions{,Cum}
        Jobs{Submitted,Started,Completed,Exited}{,Cum} Mean{TimeToStart,RunningTime}{,Cum}
        Job{Submission,Start,Completion}Rate Sum{TimeToStart,RunningTime}Cum SubmitJob/Ad
        SetJobAttribute/Id/Name/Value {Hold,Release,Remove,Suspend,Continue}Job/Id/Reason""",
    "submitter": """schedulerRef Name Owner Machine ScheddName JobQueueBirthdate
        {Held,Idle,Running}Jobs""",
    "jobserver": """schedulerRef Pool System Name Machine MyAddress PublicNetworkIpAddr
        Condor{Platform,Version} DaemonStartTime GetJobAd/Id FetchJobData/Id/File/Start/End""",
    "submission": """jobserverRef Name Owner QDate Idle Running Removed Completed Held
        TransferringOutput Suspended GetJobSummaries""",
    "grid": """Pool Name ScheddName Owner {Job,Submit}Limit GridResourceUnavailableTime
        {Num,Running,Idle}Jobs Submits{InProgress,Queued,Allowed,Wanted}""",
    "slot": _DAEMON
    + """Machine SlotID {FileSystem,Uid}Domain Arch OpSys {,IsValid}CheckpointPlatform
        StarterAbilityList Windows{BuildNumber,MajorVersion,MinorVersion} TotalSlots KFlops Mips
        {,Total}{Cpus,Memory,Disk,VirtualMemory,LoadAvg,CondorLoadAvg} LastBenchmark TimeToLive
        {,EnteredCurrent}{State,Activity} LastPeriodicCheckpoint LastFetchWork{Completed,Spawned}
        NextFetchWorkDelay Start Requirements {,Current}Rank MaxJobRetirementTime AccountingGroup
        ClientMachine ConcurrencyLimits {,Global}JobId JobStart Remote{Owner,User} ImageSize
        Preempting{ConcurrencyLimits,Owner,User,Rank} Total{Claim,Job}{Run,Suspend}Time
        Clock{Day,Min} MyCurrentTime {Console,Keyboard}Idle TotalTimeBackfill{Busy,Idle,Killing}
        TotalTimeClaimed{Busy,Idle,Retiring,Suspended} TotalTime{Matched,Owner,Unclaimed}Idle
        TotalTimePreempting{Killing,Vacating} TotalTimeUnclaimedBenchmarking""",
}


@pytest.mark.parametrize("schema", old_names.CLASSES)
def test_every_old_name_is_ours_or_known_to_be_gone(schema):
    definition = CLASSES[schema].__staysail__
    ours = {old_names.old_name(name) for name in definition.parts}
    for name, method in definition.methods.items():
        assert f"`{name}`" in PAGE
        ours |= {f"{old_names.old_name(name)}/{old_names.old_name(a)}" for a in method.arguments}
    wanted = set()
    for word in _OLD_SCHEMA[old_names.CLASSES[schema]].split():
        for name, *taken in (each.split("/") for each in _each(word)):
            wanted |= {name, *(f"{name}/{argument}" for argument in taken)}
    assert wanted - ours == set(old_names.GONE.get(schema, ()))


def test_the_page_agrees_with_the_code():
    section = PAGE.partition("## The old names")[2]
    table = {new: old for old, new in re.findall(r"^\| `(\w+)` \| `(\S+)` \|$", section, re.M)}
    assert table == old_names.CLASSES | old_names.EXCEPTIONS
    assert all(f"`{name}`" in section for names in old_names.GONE.values() for name in names)
    assert all(f"`{name}`" in PAGE for name in SCHEDULING)
