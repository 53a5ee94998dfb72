import os
import random
import shutil
import threading

import psutil
import pytest

from staysail import FailedError
from staysail.settings import read
from staysail_plugins.process import files, following, logs
from staysail_plugins.process.following import MAX_LINE, Follower
from staysail_plugins.process.model import Daemon
from staysail_plugins.process.settings import LogSettings
from support.waiting import PATIENCE


@pytest.fixture
def log(tmp_path):
    return tmp_path / "d.log"


@pytest.fixture
def follower(log):
    made = Follower(str(log))
    yield made
    made.close()


def append(path, data):
    with open(path, "ab") as file:
        file.write(data)


def test_history_is_skipped_and_odd_lines_are_survived(log, follower):
    append(log, b"old\nha")
    assert list(follower.poll()) == []
    append(log, b"lf\r\n\xff\xfe\n" + b"x" * 10**6 + b"\nsplit \xc3")
    assert list(follower.poll()) == ["half", r"\xff\xfe", "x" * MAX_LINE + "…"]
    append(log, b"\xa9\n")
    assert list(follower.poll()) == ["split é"]


def test_a_file_that_appears_later_is_read_from_its_start(log, follower):
    assert list(follower.poll()) == [] and "No such file" in follower.problem
    append(log, b"first\n")
    assert list(follower.poll()) == ["first"] and follower.problem is None


def test_a_renamed_log_is_read_until_its_writer_lets_go(log, follower, monkeypatch):
    with open(log, "ab", buffering=0) as writer:
        list(follower.poll())
        writer.write(b"a\n")
        log.rename(f"{log}.1")
        append(log, b"b\n")
        assert list(follower.poll()) == ["a", "b"]
        writer.write(b"c\nunfinished")
        assert list(follower.poll()) == ["c"]
    monkeypatch.setattr(following, "LINGER", -1)
    assert list(follower.poll()) == ["unfinished"]


def test_truncation_is_seen_though_the_file_has_grown_again(log, follower):
    append(log, b"old\n")
    list(follower.poll())
    log.write_bytes(b"new and longer\n")
    assert list(follower.poll()) == ["new and longer"]
    log.write_bytes(bytes(200_000) + b"after a hole\n")
    assert list(follower.poll()) == ["after a hole"]


@pytest.mark.parametrize("seed", range(5))
def test_every_line_comes_once_through_any_rotations(log, follower, seed):
    rng, written, seen = random.Random(seed), [], []

    def write(least):
        for _ in range(rng.randint(least, 5)):
            written.append(f"{len(written)} " + "x" * rng.choice([0, 10, 5000]))
            append(log, written[-1].encode() + b"\n")

    list(follower.poll())
    for _ in range(60):
        write(1)
        seen += follower.poll()
        write(0)
        step = rng.choice(["rename", "copytruncate", "none"])
        if step == "rename":
            log.rename(f"{log}.1")
        elif step == "copytruncate":
            shutil.copy(log, f"{log}.new")
            os.rename(f"{log}.new", f"{log}.1")
            os.truncate(log, 0)
    seen += follower.poll()
    assert seen == written


def test_matches_over_the_rate_are_counted_and_silence_no_other_pattern(scene):
    now, daemon = 0, Daemon("d", {})
    patterns = [{"name": "noise", "regex": "noise"}, {"name": "fire", "regex": "fire"}]
    settings = read(LogSettings, {"path": "x", "rate": 2, "burst": 3, "pattern": patterns})
    matcher = logs.Matcher(scene.agent, daemon, settings, lambda: now)
    for now in (0, 1):  # noqa: B007
        for line in ["noise"] * 10 + ["fire"]:
            matcher.feed(line)
        matcher.declare_overflow()
    seen = [(each["pattern"], each.get("count")) for each in scene.events("process.*")]
    noise, fire = ("noise", None), ("fire", None)
    assert seen == [*[noise] * 3, fire, ("noise", 7), *[noise] * 2, fire, ("noise", 8)]
    assert daemon.suppressed.value == 15


PATTERN = {"name": "died", "regex": r"job (?P<job>\d+) died(?P<why> .*)?", "severity": "error"}


async def test_patterns_become_events_and_a_fifo_is_a_finding(scene, log, monkeypatch):
    monkeypatch.setattr(logs, "_HANDOVER", 0.01)
    os.mkfifo(log)
    async with scene.watching(pid=os.getpid(), log=[{"path": str(log), "pattern": [PATTERN]}]):
        await scene.finding("unreadable-log", "d/d.log", saying="Not a regular file")
        with pytest.raises(FailedError, match="Not a regular file"):
            await scene.agent.acall("process.daemon", "tail")
        log.unlink()
        log.touch()
        await scene.daemon(logs={"d.log": "ok"})
        assert not scene.findings("unreadable-log", "d/d.log")
        append(log, b"fine\njob 7 died\n")
        (event,) = await scene.until(lambda: scene.agent.events("process.log_match"))
    assert (event.severity, event.values["line"]) == ("error", "job 7 died")
    assert event.values["groups"] == {"job": "7"}
    await scene.until(lambda: str(log) not in str(psutil.Process().open_files()))


async def test_a_reload_neither_loses_nor_repeats_a_line(scene, log, monkeypatch):
    def jobs():
        return [each["groups"]["job"] for each in scene.events("process.log_match")]

    monkeypatch.setattr(logs, "_HANDOVER", PATIENCE)
    daemon = {"pid": os.getpid(), "log": [{"path": str(log), "pattern": [PATTERN]}]}
    append(log, b"job 0 died\n")
    async with scene.watching(**daemon):
        await scene.daemon(logs={"d.log": "ok"})
        append(log, b"job 1 died\n")
    await scene.until(jobs)
    append(log, b"job 2 died\n")
    log.rename(f"{log}.1")
    append(log, b"job 3 died\n")
    async with scene.watching(**daemon, interval=0.06):
        await scene.until(lambda: "3" in jobs())
        monkeypatch.setattr(logs, "_HANDOVER", 0.01)
    assert jobs() == ["1", "2", "3"]


async def test_a_log_on_a_dead_mount_is_a_finding(scene, log, monkeypatch):
    back = threading.Event()
    monkeypatch.setattr(logs, "_HUNG_AFTER", 0.2)
    monkeypatch.setattr(Follower, "_reopen", lambda _: back.wait())
    async with scene.watching(pid=os.getpid(), log=[{"path": str(log), "pattern": [PATTERN]}]):
        await scene.finding("unreadable-log", "d/d.log", saying="a read has hung")
        back.set()
        await scene.until(lambda: not scene.findings("unreadable-log", "d/d.log"))


async def test_tail_is_bounded_and_takes_names_only(scene, log):
    async def tail(**arguments):
        return await scene.agent.acall("process.daemon", "tail", arguments)

    log.touch()
    async with scene.watching(pid=os.getpid(), log=[{"name": "main", "path": str(log)}]):
        assert await tail() == []
        append(log, b"\xff" * 10**6 + b"\na\r\nb")
        assert await tail(log="main", lines=2) == ["a", "b"]
        cut, *_ = await tail()
        assert cut == "…" + r"\xff" * (files.MAX_TAIL_BYTES - 5)
        with pytest.raises(FailedError, match="there are: main"):
            await tail(log=str(log))
        with pytest.raises(FailedError, match="from 1 to 1000"):
            await tail(lines=0)


@pytest.mark.parametrize(
    ("paths", "message"),
    [("", "no log is configured for d"), ("ab", "name a log; there are: a, b")],
)
async def test_tail_says_why_it_has_no_lone_log(scene, paths, message):
    async with scene.watching(pid=os.getpid(), log=[{"path": path} for path in paths]):
        with pytest.raises(FailedError, match=message):
            await scene.agent.acall("process.daemon", "tail")
