"""What the journal keeps through crashes, damage and a bad disk. All with real processes."""

import contextlib
import fcntl
import os
import re
import shutil
import signal
import stat
import time
from pathlib import Path
from random import Random

import pytest

import staysail
from staysail._journal import formats, orphans
from staysail._journal.orphans import RingFile
from staysail._journal.ring import ring_prefix
from staysail._journal.survey import survey
from support.acme import Tick
from support.daemons import NO_BROKER, Daemon
from support.site import health
from support.tally import emit_ticks, history, missing, read_ticks
from support.waiting import PATIENCE, eventually, take

END = -1


@pytest.fixture
def state(tmp_path):
    return tmp_path / "state"


def rings(state, name="worker"):
    return list(Path("/dev/shm").glob(ring_prefix(str(state / name)) + "*"))


def restart_and_read(site, state, **options):
    """The next start, and all that it holds."""
    with site.agent(state_dir=state, **options) as agent:
        agent.emit(Tick(n=END))
        ticks, gaps = history(site.console(), END)
    return ticks[:-1], gaps


def stall(state):
    """Opening a FIFO blocks in the kernel, as a dead NFS mount does."""
    path = state / "worker/1/run.new"

    def made():
        try:
            os.mkfifo(path)
        except FileExistsError:
            return False
        return True

    eventually(lambda: (state / "worker/1/run").exists())
    eventually(made)
    return path


@pytest.mark.parametrize(
    ("death", "status"),
    [
        ("os.kill(os.getpid(), 9)", -signal.SIGKILL),
        ("os.kill(os.getpid(), 15)", -signal.SIGTERM),
        ("import ctypes; ctypes.string_at(0)", -signal.SIGSEGV),
        ("os._exit(7)", 7),
    ],
    ids=["kill", "term", "segfault", "_exit"],
)
def test_the_last_event_before_a_crash_arrives_and_the_crash_is_reported(
    hub_site, state, caplog, death, status
):
    with Daemon(state_dir=state) as daemon:
        daemon.do(emit_ticks(0, 500))
        eventually(lambda: (state / "worker/1/run").exists())
        assert daemon.end(f"{emit_ticks(500, 1000)}; {death}") == status
    assert restart_and_read(hub_site, state) == (list(range(1000)), [])
    assert f"previous run (pid {daemon.process.pid}) ended without a goodbye" in caplog.text
    assert rings(state) == []

    caplog.clear()
    hub_site.agent(state_dir=state)
    with hub_site.console().events(schema="staysail.unclean_exit", from_start=True) as events:
        [report] = take(events, 1)
    assert (report.values["pid"], report.values["epoch"]) == (daemon.process.pid, 1)
    assert report.values["last_seen"] <= report.time
    assert "without a goodbye" not in caplog.text


def test_a_tight_loop_with_the_broker_down_loses_nothing(site, state):
    with Daemon(state_dir=state) as daemon:
        assert daemon.do(emit_ticks(0, 100_000)) == 100_000
    assert restart_and_read(site, state) == (list(range(100_000)), [])


def test_a_long_run_reaches_the_disk_while_it_lasts(hub_site, state):
    def on_disk():
        return sum(stream.records for slot in survey(str(state)) for stream in slot.streams)

    with Daemon(state_dir=state, before="import time") as daemon:
        daemon.send("for n in range(10**6): agent.emit(Tick(n=n)); time.sleep(0.005)")
        eventually(lambda: on_disk() > 400)
        [slot] = survey(str(state))
        assert slot.backlog == slot.streams[0].unsent > 0
    for ring in rings(state):
        ring.unlink()
    ticks, gaps = restart_and_read(hub_site, state)
    assert ticks[:400] == list(range(400))
    assert [gap.count for gap in gaps] == [None]


def test_a_long_run_does_not_fill_the_ring_while_it_waits_for_a_sync(state):
    with Daemon(state_dir=state, ring_bytes=65536, sync_interval=60, before="import time") as it:
        steady = "result = sum(time.sleep(0.001) or agent.emit(Tick(n=n)) for n in range(3000))"
        assert it.do(steady) == 3000


def test_a_crash_loop_keeps_the_order_of_its_runs_and_leaves_no_ring(hub_site, state):
    for run in range(8):
        with Daemon(state_dir=state) as daemon:
            daemon.do(emit_ticks(run * 10, run * 10 + 10))
    assert restart_and_read(hub_site, state) == (list(range(80)), [])
    assert rings(state) == []


def test_runs_that_died_before_they_had_a_slot_keep_their_order(hub_site, state):
    no_disk = "import staysail._journal.store as s, time; s.Slot.claim = lambda _: time.sleep(99)"
    for run, before in enumerate(["", no_disk, no_disk, no_disk]):
        with Daemon(state_dir=state, before=before) as daemon:
            assert daemon.do(emit_ticks(run * 5000, run * 5000 + 5000)) == 5000
    assert restart_and_read(hub_site, state) == (list(range(20_000)), [])


def test_any_agent_moves_an_orphaned_ring_out_of_shared_memory(hub_site, state):
    with Daemon(state_dir=state) as daemon:
        daemon.end(f"{emit_ticks(0, 100)}; os._exit(0)")
    hub_site.agent("unrelated")
    eventually(lambda: not rings(state))
    assert restart_and_read(hub_site, state) == (list(range(100)), [])
    assert not list(state.rglob("*.ring"))


def test_a_sweep_opens_no_ring_of_a_live_agent(state, monkeypatch):
    opened = []
    monkeypatch.setattr(orphans, "RingFile", lambda path: opened.append(path) or RingFile(path))
    with Daemon(state_dir=state):
        [live] = rings(state)
        orphans.sweep("/nonexistent")
        assert str(live) not in opened


def test_rings_and_segments_are_private_and_versioned(hub_site, state):
    before = os.umask(0)
    try:
        agent = hub_site.agent(state_dir=state)
        agent.emit(Tick(n=1))
        assert agent.flush(PATIENCE)
    finally:
        os.umask(before)
    [ring] = rings(state)
    assert ring.stat().st_blocks * 512 >= 8 * 2**20
    for path in (ring, state, *state.rglob("*")):
        if path.suffix != ".new":
            assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600), path
            if path.is_file() and path.suffix not in (".lock", ".alive"):
                assert path.read_bytes().split(b" ")[:3:2] == [b"staysail", b"1"], path


def test_overflow_is_bounded_and_every_dropped_event_is_counted(hub_site, state):
    with Daemon(state_dir=state, ring_bytes=16384) as daemon:
        stalled = stall(state)
        accepted = daemon.do(emit_ticks(0, 50_000))
    stalled.unlink()
    ticks, gaps = restart_and_read(hub_site, state)
    assert len(ticks) == accepted < 50_000
    assert (ticks, len(ticks) + missing(gaps)) == (sorted(set(ticks)), 50_000)


def test_the_byte_cap_drops_the_oldest_events_and_counts_them(hub_site, state):
    with Daemon(state_dir=state, journal_bytes=200_000) as daemon:
        assert daemon.do(emit_ticks(0, 50_000)) == 50_000
        assert daemon.end() == 0
        assert "fell out of the journal" in daemon.stderr
    ticks, gaps = restart_and_read(hub_site, state, journal_bytes=200_000)
    assert sum(path.stat().st_size for path in state.rglob("*.seg")) <= 201_000
    assert 3000 < len(ticks) < 6000
    assert (ticks, missing(gaps)) == (list(range(ticks[0], 50_000)), ticks[0])


def test_the_age_limit_drops_old_events_and_counts_them(hub_site, state):
    for start in (0, 10):
        with Daemon(state_dir=state) as daemon:
            daemon.end(f"{emit_ticks(start, start + 10)}; agent.flush(0.2); sys.exit()")
        if start == 0:
            [old] = state.rglob("*.seg")
    os.utime(old, (0, time.time() - 7200))
    ticks, gaps = restart_and_read(hub_site, state, journal_age=3600)
    assert (ticks, missing(gaps)) == (list(range(10, 20)), 10)


def damage(path, rng, start=0, stop=None):
    data = bytearray(path.read_bytes())
    at = rng.randrange(start, stop or len(data))
    match rng.choice(["cut", "zero", "flip"]):
        case "cut":
            del data[at:]
        case "zero":
            end = min(len(data), at + rng.randint(1, 4096))
            data[at:end] = bytes(end - at)
        case "flip":
            data[at] ^= 1 << rng.randrange(8)
    path.write_bytes(data)


def records_in(path):
    """Found by their bytes, with no help from the journal's own reader."""
    data, found = path.read_bytes(), {}
    for match in re.finditer(rb"\xc1(.)\0\0....(.{8})\x95\xa9acme", data, re.S):
        end = match.start() + 16 + match[1][0]
        found[int.from_bytes(match[2], "little") - 1] = data[match.start() : end]
    return found


@pytest.mark.parametrize("crashed", [False, True], ids=["closed", "crashed"])
def test_a_journal_damaged_anywhere_opens_and_every_sound_record_arrives(
    hub_site, state, tmp_path, crashed
):
    options = {"state_dir": state, "journal_bytes": 160_000, "ring_bytes": 65536}
    with Daemon(**options) as daemon:
        for start in range(0, 2000, 500):
            assert daemon.do(emit_ticks(start, start + 500) + "; agent.flush(0.1)") == 500
        if crashed:
            daemon.end(emit_ticks(2000, 2200) + "; os._exit(0)")
        else:
            assert daemon.end() == 0
    emitted = 2200 if crashed else 2000
    for ring in rings(state):
        shutil.move(ring, state / "worker")
    original = shutil.copytree(state, tmp_path / "original")
    files = sorted(
        p.relative_to(original) for p in original.rglob("*") if p.is_file() and p.stat().st_size
    )
    homes = {}
    for name in sorted(files, key=lambda name: name.suffix):  # a segment's copy before the ring's
        homes |= {n: (name, raw) for n, raw in records_in(original / name).items()}
    assert set(homes) == set(range(emitted))
    console = hub_site.console()

    for seed in range(25):
        rng = Random(seed)
        # A new folder, as the last round's ring may yet be moved into the old one.
        state = shutil.copytree(original, original.with_name(f"state{seed}"))
        for name in rng.sample(files, 3):
            damage(state / name, rng)
        left = {name: (state / name).read_bytes() for name in files}
        expected = {n for n, (name, raw) in homes.items() if raw in left[name]}
        with hub_site.agent(**options | {"state_dir": state}) as agent:
            agent.emit(Tick(n=END))
            ticks, gaps = history(console, END)
        ticks.pop()
        assert ticks == sorted(set(ticks)), seed
        assert expected <= set(ticks) <= set(range(emitted)), seed
        counted = len(ticks) + sum(gap.count or 0 for gap in gaps)
        assert counted == emitted or (counted < emitted and gaps[-1].count is None), seed


def test_a_power_cut_keeps_what_was_synced_and_ends_in_a_gap_of_unknown_size(hub_site, state):
    with Daemon(hub_site.broker.url, state_dir=state) as daemon:
        assert daemon.do(emit_ticks(0, 100) + "; result = agent.flush(40)")
        [ring] = rings(state)
        ring.unlink()  # as a reboot would
    ticks, [gap] = restart_and_read(hub_site, state)
    assert (ticks, gap.first, gap.count) == (list(range(100)), 101, None)


def test_records_are_synced_within_the_interval_with_nobody_asking(state):
    spy = "synced = []; real = os.fsync\n"
    spy += "os.fsync = lambda fd: (real(fd), synced.append(os.readlink(f'/proc/self/fd/{fd}')))"
    with Daemon(state_dir=state, before=spy, sync_interval=0.05) as daemon:
        daemon.do(emit_ticks(0, 1))
        eventually(lambda: daemon.do("result = [p for p in synced if p.endswith('.seg')]"))


def limit_files(size):
    return f"resource.setrlimit(resource.RLIMIT_FSIZE, ({size}, resource.RLIM_INFINITY))"


def test_on_a_full_disk_events_flow_health_says_so_and_journalling_resumes(hub_site, state):
    console = hub_site.console()
    with Daemon(hub_site.broker.url, state_dir=state, ring_bytes=65536) as daemon:
        with console.events() as events:
            daemon.do("assert agent.flush(40); " + limit_files(100))
            for start in range(0, 5000, 500):
                assert (
                    daemon.do(emit_ticks(start, start + 500) + "; assert not agent.flush(40)")
                    == 500
                )
            assert read_ticks(events, 4999) == (list(range(5000)), [])
        assert "File too large" in health(console)["journal"]
        daemon.do(limit_files("resource.RLIM_INFINITY"))
        eventually(lambda: health(console)["journal"] == "ok")
        assert daemon.do(emit_ticks(5000, 5500) + "; result = agent.flush(40)")
    ticks, gaps = restart_and_read(hub_site, state)
    assert ticks[0] < 4500
    assert (ticks, missing(gaps)) == (list(range(ticks[0], 5500)), ticks[0])


def test_a_restart_on_a_full_disk_still_serves_the_crashed_ring(hub_site, state):
    with Daemon(state_dir=state) as daemon:
        eventually(lambda: (state / "worker/1/run").exists())
        daemon.end(f"{limit_files(100)}; {emit_ticks(0, 100)}; os._exit(0)")
    with Daemon(hub_site.broker.url, state_dir=state, before=limit_files(100)):
        assert history(hub_site.console(), 99) == (list(range(100)), [])
    assert restart_and_read(hub_site, state)[0] == list(range(100))


def test_a_stalled_disk_holds_up_neither_events_nor_exit(hub_site, state):
    console = hub_site.console()
    with Daemon(hub_site.broker.url, state_dir=state) as daemon, console.events() as events:
        stalled = stall(state)
        daemon.do("agent.flush(0.1)")
        eventually(lambda: health(console)["journal"] == "the disk is not answering")
        daemon.do(emit_ticks(0, 1000))
        assert read_ticks(events, 999) == (list(range(1000)), [])
        assert daemon.end("sys.exit(3)") == 3
    stalled.unlink()
    assert restart_and_read(hub_site, state) == (list(range(1000)), [])


def test_a_dropped_event_does_not_make_the_rest_wait_for_a_stalled_disk(hub_site, state):
    console = hub_site.console()
    with Daemon(hub_site.broker.url, state_dir=state) as daemon, console.events() as events:
        stall(state)
        daemon.do("agent.flush(0.1)")
        eventually(lambda: health(console)["journal"] == "the disk is not answering")
        daemon.do(f"agent.emit(Tick(n='bad')); {emit_ticks(0, 10)}")
        ticks, gaps = read_ticks(events, 9)
    assert (ticks, missing(gaps)) == (list(range(10)), 1)


def test_a_new_follower_of_a_busy_agent_does_not_wait_for_a_stalled_disk(hub_site, state):
    console = hub_site.console()
    with Daemon(hub_site.broker.url, state_dir=state) as daemon, contextlib.ExitStack() as stack:
        assert daemon.do(emit_ticks(0, 50_000) + "; result = agent.flush(40)")
        stall(state)
        daemon.do("agent.flush(0.1)")
        eventually(lambda: health(console)["journal"] == "the disk is not answering")
        daemon.do(emit_ticks(0, 1))
        daemon.send("import time\nwhile agent.emit(Tick(n=1)): time.sleep(0.001)")
        for _ in range(5):  # these do need the disk, and must not take every turn
            stack.enter_context(console.events(from_start=True))
        events = stack.enter_context(console.events())
        assert take(events, 1)[0].seq > 50_000


@pytest.mark.parametrize("cut", [0, 5])
def test_damage_at_the_end_of_a_stream_is_told_from_a_dropped_event(hub_site, state, cut):
    with staysail.start(NO_BROKER, name="worker", state_dir=state) as agent:
        agent.emit(Tick(n=0))
        agent.emit(Tick(n=1 if cut else "bad"))
        eventually(lambda: [path for path in state.rglob("*.seg") if records_in(path)])
    with Daemon(state_dir=state):  # takes in the ring, if that exit had no time to
        eventually(lambda: len(rings(state)) == 1 and len(list(state.rglob("about"))) == 2)
    segment = max(filter(records_in, state.rglob("*.seg")))
    os.truncate(segment, segment.stat().st_size - cut)
    agent = hub_site.agent(state_dir=state)
    assert agent.emit(Tick(n="bad")) is False
    assert agent.flush(PATIENCE)
    damaged = {"journal_damaged": 1} if cut else {}
    assert health(hub_site.console())["losses"] == {"invalid_event": 1, **damaged}


def test_the_age_limit_frees_a_full_disk(state):
    with Daemon(state_dir=state, journal_age=3) as daemon:
        daemon.do(emit_ticks(0, 10))
        [old] = eventually(lambda: [path for path in state.rglob("*.seg") if records_in(path)])
        daemon.do(f"{limit_files(100)}; {emit_ticks(10, 20)}")
        eventually(lambda: not old.exists())


@pytest.mark.parametrize("room", [0, 400], ids=["no-label", "no-record"])
def test_failed_writes_leave_no_files_and_use_none_of_the_cap(state, room):
    before = f"""
from staysail._journal.stream import *
folder = StreamFolder({str(state / "a")!r}, Holding("a", "worker", 1, 0, 0, 0))
folder.append(1, bytes(500), 10**6, 60)
"""
    with Daemon(state_dir=state, before=before) as daemon:
        daemon.do(limit_files(room))
        for n in range(2, 20):
            daemon.do(f"with contextlib.suppress(OSError): folder.append({n}, bytes(500), 1e6, 60)")
        sizes = daemon.do("result = [segment.size for segment in folder.segments]")
    assert [path.stat().st_size for path in state.glob("a/*.seg")] == sizes
    assert len(sizes) == 1


def test_a_deleted_state_folder_is_made_again(hub_site, state):
    agent = hub_site.agent(state_dir=state)
    agent.emit(Tick(n=0))
    assert agent.flush(PATIENCE)
    eventually(lambda: shutil.rmtree(state, ignore_errors=True) or not state.exists())
    agent.emit(Tick(n=1))
    eventually(lambda: agent.flush(PATIENCE))
    agent.close()
    ticks, gaps = restart_and_read(hub_site, state)
    assert (ticks, missing(gaps)) == ([1], 1)
    assert all(stat.S_IMODE(p.stat().st_mode) & 0o077 == 0 for p in (state, *state.rglob("*")))


def test_with_nowhere_to_write_it_runs_from_memory_and_says_so(hub_site, caplog):
    agent = hub_site.agent(state_dir="/proc/nowhere", connected=False)
    agent.emit(Tick(n=0))
    assert agent.flush(PATIENCE) is False
    console = hub_site.console()
    assert history(console, 0) == ([0], [])
    assert health(console)["journal"].startswith("/proc/nowhere")
    assert rings(Path("/proc/nowhere")) == []  # or a crash would leave one that nobody can take
    agent.close()
    assert "the journal runs from memory" in caplog.text


@pytest.mark.parametrize(
    "fault",
    [limit_files(2**20), "import staysail._journal.ring as r; r.SHARED_MEMORY = '/nonexistent'"],
    ids=["full", "missing"],
)
def test_without_shared_memory_it_uses_plain_memory_and_says_so(hub_site, state, fault):
    with Daemon(hub_site.broker.url, state_dir=state, before=fault) as daemon:
        assert daemon.do(emit_ticks(0, 10) + "; result = agent.flush(40)")
        assert "the ring is in plain memory" in health(hub_site.console())["journal"]
        assert rings(state) == []
        assert daemon.end() == 0
        assert "the ring is in plain memory" in daemon.stderr
    assert restart_and_read(hub_site, state) == (list(range(10)), [])


def test_events_of_an_older_schema_arrive_whole_after_an_upgrade(hub_site, state):
    Old = staysail.make_class(staysail.Event, "acme.tick", fields={"n": int, "gone": list[str]})
    with staysail.start(NO_BROKER, name="worker", state_dir=state) as old:
        old.emit(Old(n=1, gone=["kept"]))
    hub_site.agent(state_dir=state).emit(Tick(n=2))
    with hub_site.console().events(from_start=True) as events:
        assert [event.values for event in take(events, 2)] == [{"n": 1, "gone": ["kept"]}, {"n": 2}]


def test_a_journal_from_a_newer_release_is_set_aside_intact(hub_site, state, caplog):
    newer = (
        "import staysail._journal.formats as f; f.write_label.__defaults__ = (2,); f.VERSION = 2"
    )
    with Daemon(state_dir=state, before=newer) as daemon:
        daemon.do(emit_ticks(0, 10) + "; agent.flush(0.3)")
    files = [*rings(state), *(state / "worker/1").rglob("*"), *state.rglob("*.ring")]
    contents = sorted(path.read_bytes() for path in files if path.is_file())
    with pytest.raises(formats.NewerFormatError):
        formats.read_label("run", (state / "worker/1/run").read_bytes())

    assert restart_and_read(hub_site, state) == ([], [])

    [aside] = state.glob("worker/newer-*")
    assert sorted(path.read_bytes() for path in aside.rglob("*") if path.is_file()) == contents
    assert f"set aside, intact, in {aside}" in caplog.text


@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({"STATE_DIRECTORY": "{0}/unit:{0}/second"}, "unit/staysail"),
        ({}, "xdg/staysail"),
        ({"XDG_STATE_HOME": "relative"}, "home/.local/state/staysail"),
    ],
)
def test_the_default_folder_follows_systemd_then_xdg(
    hub_site, tmp_path, monkeypatch, environment, expected
):
    for name, value in ({"XDG_STATE_HOME": "{0}/xdg", "HOME": "{0}/home"} | environment).items():
        monkeypatch.setenv(name, value.format(tmp_path))
    hub_site.agent()
    assert (tmp_path / expected / "worker/1/run").exists()


def test_a_ring_that_a_slow_sweep_holds_is_still_read(hub_site, state):
    with Daemon(state_dir=state) as daemon:
        stalled = stall(state)
        daemon.do(emit_ticks(0, 100))
        [ring] = rings(state)
        held = ring.open("rb")
    stalled.unlink()
    with held:
        fcntl.flock(held, fcntl.LOCK_EX)
        assert restart_and_read(hub_site, state) == (list(range(100)), [])
