"""The C++ plugin in real daemons."""

import contextlib
import os
import re
import signal
import subprocess
from pathlib import Path

import psutil
import pytest

from staysail import StaysailError
from staysail_plugins.condor import hook
from staysail_plugins.condor.hook import AdUpdated, Lifecycle, Overflowed, QueueChanged
from staysail_plugins.condor.hook.compiler import build_id
from staysail_plugins.condor.hook.records import RECORD
from staysail_plugins.condor.hook.rings import ring_path
from support.command import Command
from support.condor_hook import following, loading
from support.condor_pool import open_folder
from support.waiting import eventually

SMALL = {"DAEMON_LIST": "MASTER COLLECTOR SCHEDD"}


@pytest.fixture(scope="module")
def plugin(condor_release):
    with open_folder() as folder:
        hook.build(folder / "plugin.so")
        yield folder / "plugin.so"


def states(seen, daemon):
    return [(c.state, c.pid) for c in seen if isinstance(c, Lifecycle) and c.daemon == daemon]


def test_it_tells_of_starts_jobs_ads_deaths_and_stops(make_pool, plugin):
    pool = make_pool(loading(plugin))
    schedd, collector = pool.pid("schedd"), pool.pid("collector")
    with following(pool) as seen:
        for kind in ("Machine", "Scheduler", "DaemonMaster"):
            eventually(lambda kind=kind: AdUpdated("collector", kind) in seen)
        eventually(lambda: AdUpdated("schedd", "Scheduler") in seen)
        before = len(seen)
        # A running job has the schedd fork a shadow and act as the job's owner.
        pool.wait_for_status(f"{pool.submit()}.0", 2)
        eventually(lambda: QueueChanged() in seen[before:])
        assert psutil.Process(schedd).num_threads() == 1
        ring = str(ring_path(pool.folder / "lock", "schedd"))
        for child in psutil.Process(schedd).children():
            with contextlib.suppress(OSError, psutil.Error):
                if child.name() == "condor_shadow":
                    assert ring not in map(os.readlink, Path(f"/proc/{child.pid}/fd").iterdir())

        pool.restart("schedd", signal.SIGKILL)
        second = pool.pid("schedd")
        assert pool.stop() == 0
        eventually(lambda: len(states(seen, "schedd") + states(seen, "collector")) >= 6)
    assert states(seen, "collector") == [("started", collector), ("stopped", collector)]
    assert states(seen, "schedd") == [
        *(("started", schedd), ("died", schedd)),
        *(("started", second), ("stopped", second)),
    ]
    assert not [change for change in seen if isinstance(change, Overflowed)]


def test_a_full_ring_holds_no_text_and_never_holds_up_the_schedd(make_pool, plugin):
    pool = make_pool(SMALL | loading(plugin))
    path, schedd = ring_path(pool.folder / "lock", "schedd"), pool.pid("schedd")
    with open(os.open(path, os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as ring:
        pool.submit(environment="TOKEN=hunter2", hold=True)
        records = list(RECORD.iter_unpack(ring.read(2**20)))
        assert [record[:3] for record in records] == [
            (build_id(), number, schedd) for number in range(1, len(records) + 1)
        ]
        assert {record[3:] for record in records} <= {(1, 0), (3, 0), (4, 1), (4, 11)}

        while ring.write(RECORD.pack(*records[-1]) * 256):
            pass
    pool.submit(count=2, hold=True)
    assert len(pool.jobs("JobStatus")) == 3
    with following(pool) as seen:
        eventually(lambda: Overflowed("schedd") in seen)
        path.unlink()
        before = len(seen)
        pool.submit(hold=True)
        eventually(lambda: QueueChanged() in seen[before:])
    pool.submit(hold=True)  # The reader has gone, which must not raise SIGPIPE.
    assert pool.pid("schedd") == schedd


def test_it_declines_an_unknown_version_and_a_ring_that_is_not_its_own(
    make_pool, plugin, monkeypatch
):
    monkeypatch.setenv("CXXFLAGS", "-DSTAYSAIL_NEWEST=2299")
    hook.build(older := plugin.with_name("older.so"))
    pool = make_pool(SMALL | loading(plugin) | {"SCHEDD.PLUGINS": older}, start=False)
    squatter = ring_path(pool.folder / "lock", "collector")
    squatter.write_text("kept")
    squatter.chmod(0o666)
    pool.start()
    pool.submit(hold=True)
    version = re.search(r"\d+\.\d+", pool.run("condor_version"))[0]
    declined = f"Staysail plugin: declined: it knows HTCondor 23.0 to 22.99, and this is {version}"
    assert declined in pool.log_of("schedd").read_text()
    assert not ring_path(pool.folder / "lock", "schedd").exists()
    assert f"cannot use {squatter}: it is not a private" in pool.log_of("collector").read_text()
    assert squatter.read_text() == "kept"
    assert pool.stop() == 0


def test_it_can_call_nothing_that_starts_a_thread_waits_or_runs_at_exit(plugin):
    symbols = subprocess.check_output(["nm", "-Du", plugin], text=True)
    needed = set(re.findall(r" U (?:__)?(\w+?)(?:_chk|64)?(?:@|$)", symbols, re.MULTILINE))
    at_load = {"mkfifo", "lstat", "open", "close", "fcntl", "geteuid", "dlsym", "free", "_Znwm"}
    text = {"snprintf", "sscanf", "isoc99_sscanf", "isoc23_sscanf", "strerror"}
    compilers = {"errno_location", "stack_chk_fail", "_ZdlPv", "_ZdlPvm", "fxstat", "lxstat"}
    assert needed - at_load - text - compilers - {"fstat"} == {"getpid", "write"}
    assert "FINI" not in subprocess.check_output(["readelf", "-d", plugin], text=True)


def test_building_again_leaves_a_loaded_file_untouched(tmp_path):
    target = tmp_path / "staysail-condor.so"
    target.write_bytes(b"loaded")
    tmp_path.chmod(0o700)
    with target.open("rb") as loaded:
        with Command("condor", "build-plugin", "--output", str(tmp_path), "--json") as command:
            command.ends(0, "who has to enter")
            assert command.records == [{"path": str(target)}]
        assert loaded.read() == b"loaded"
    assert target.read_bytes().startswith(b"\x7fELF")
    assert list(tmp_path.iterdir()) == [target]


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("CXX", "no-such-compiler", "cannot run no-such-compiler.*install g"),
        ("CXX", "true", "true wrote nothing"),
        ("CXXFLAGS", "--no-such-flag", "failed: .*no-such-flag"),
        ("CXXFLAGS", "'", "cannot read CXX or CXXFLAGS"),
    ],
)
def test_a_failed_build_says_why_and_keeps_the_old_file(
    tmp_path, monkeypatch, variable, value, message
):
    monkeypatch.setenv(variable, value)
    (target := tmp_path / "plugin.so").write_text("old")
    with pytest.raises(StaysailError, match=message):
        hook.build(target)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
