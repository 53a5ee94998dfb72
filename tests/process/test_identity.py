import errno
import os
import pwd
import shutil
import signal
import time
import uuid

import pytest
import trio

from staysail_plugins.process import procfs
from staysail_plugins.process.locating import Absent, ByPid, ByPidFile
from staysail_plugins.process.settings import WatchSettings
from staysail_plugins.process.watcher import watch
from support.waiting import eventually, until


async def test_the_object_describes_the_process_and_hides_its_password(scene):
    code = "import os, time; os.fork() or os._exit(0); time.sleep(600)"
    child = scene.python(code, "--password=sesame")
    await scene.until(lambda: procfs.children(child.pid))
    me = pwd.getpwuid(os.getuid()).pw_name
    async with scene.watching(pid=child.pid):
        values = await scene.daemon(command=[*child.args[:-1], "--password=***"], state="sleeping")
    assert (values["user"], values["effective_user"], values["threads"]) == (me, me, 1)
    assert values["children"] == procfs.children(child.pid) == procfs._children_by_scan(child.pid)
    assert values["descriptors"] == len(os.listdir(f"/proc/{child.pid}/fd"))
    assert values["memory"] > 10**6 and 0 <= values["cpu"] < 5
    assert scene.agent.get("process.daemon") == scene.events("process.*") == []


@pytest.mark.parametrize("pidfd", [True, False])
async def test_restarts_are_followed_and_a_zombie_is_down(scene, tmp_path, monkeypatch, pidfd):
    def refuse(pid):
        raise OSError(errno.ENOSYS, "no pidfds")

    if not pidfd:
        monkeypatch.setattr(os, "pidfd_open", refuse)
    async with scene.watching(pid_file=str(path := tmp_path / "pid")):
        await scene.finding("down-daemon", saying="No such file")
        for _ in range(2):
            child = scene.start()
            path.write_text(f"{child.pid}\n")
            await scene.daemon(pid=child.pid)
            assert not scene.findings("down-daemon")
            child.kill()
            await scene.finding("down-daemon", saying=f"process {child.pid} is a zombie")
        await scene.daemon(state="down", pid=None, memory=None, restarts=1)
    assert [(event.schema, event.values["pid"]) for event in scene.agent.events("process.*")] == [
        (f"process.daemon_{what}", child.pid)
        for child in scene.processes
        for what in ("started", "exited")
    ]


async def test_an_exit_is_seen_without_waiting_for_a_period(scene):
    child = scene.start()
    async with scene.watching(pid=child.pid, interval="100h"):
        await scene.daemon(pid=child.pid)
        child.terminate()
        child.wait()
        (event,) = await scene.until(lambda: scene.events("process.daemon_exited"))
    tells = tuple(map(int, os.uname().release.split(".")[:2])) >= (6, 15)
    assert (event["pid"], event["signal"]) == (child.pid, "SIGTERM" if tells else None)


async def test_an_upgrade_in_place_is_followed(scene, tmp_path):
    old, new = scene.start(), scene.start()
    (path := tmp_path / "pid").write_text(str(old.pid))
    async with scene.watching(pid_file=str(path)):
        await scene.daemon(pid=old.pid)
        path.write_text(str(new.pid))
        await scene.daemon(pid=new.pid, restarts=1)
    assert scene.events("process.daemon_exited") == []


async def test_a_long_name_finds_the_oldest_process_that_has_all_of_it(scene, tmp_path):
    name = uuid.uuid4().hex
    for each in (name, name[:20]):
        (tmp_path / each).write_text("#!/bin/sh\nread line\n")
        (tmp_path / each).chmod(0o700)
    reader, writer = os.pipe()
    _, first, second = [scene.start(tmp_path / n, stdin=reader) for n in (name[:20], name, name)]
    await scene.until(lambda: procfs.command(first.pid) and procfs.command(second.pid))
    async with scene.watching(process=name):
        await scene.daemon(pid=first.pid)
        first.kill()
        await scene.daemon(pid=second.pid)
        second.kill()
        await scene.finding("down-daemon", saying="no process is named")
    os.close(reader), os.close(writer)


def test_a_pid_file_older_than_its_process_is_stale(scene, tmp_path):
    (path := tmp_path / "pid").write_text(str(scene.start().pid))
    os.utime(path, (0, time.time() - 3600))
    with pytest.raises(Absent, match="started after it was written"):
        ByPidFile(str(path))()


def test_a_reused_pid_is_not_the_daemon(scene, tmp_path, monkeypatch):
    pid = scene.start().pid
    (path := tmp_path / "pid").write_text(str(pid))
    locators = [ByPid(pid), ByPidFile(str(path))]
    assert [locate() for locate in locators] == [pid, pid]
    stat = procfs.stat(pid)
    monkeypatch.setattr(procfs, "stat", lambda _: stat._replace(start=stat.start + 1))
    for locate in locators:
        with pytest.raises(Absent, match=r"another process|started after"):
            locate()


async def test_a_reload_remembers_which_process_a_pid_meant(scene, monkeypatch):
    pid = scene.start().pid
    async with scene.watching(pid=pid):
        await scene.daemon(pid=pid)
    stat = procfs.stat(pid)
    monkeypatch.setattr(procfs, "stat", lambda _: stat._replace(start=stat.start + 1))
    async with scene.watching(pid=pid, interval=0.06):
        await scene.finding("down-daemon", saying="now belongs to another process")


async def test_a_process_that_proc_hides_is_unknown_and_not_down(scene, monkeypatch):
    def forbid(pid, number):
        raise PermissionError

    with monkeypatch.context() as patch:
        patch.setattr(os, "kill", forbid)
        async with scene.watching(pid=2**22):
            await scene.finding("down-daemon", saying="/proc hides process")
            await scene.daemon(state="unknown")


@pytest.mark.parametrize("form", ["{}", "  {}\r\n", "\ufeff{}\n", "{}\n/var/lib/data\n5432\n"])
def test_pid_files_as_they_are_written(tmp_path, form):
    (path := tmp_path / "pid").write_text(form.format(os.getpid()))
    assert ByPidFile(str(path))() == os.getpid()


@pytest.mark.parametrize("text", ["", "0", "-1", "1x", "9" * 30])
def test_a_pid_file_with_no_pid(tmp_path, text):
    (path := tmp_path / "pid").write_text(text)
    with pytest.raises(Absent, match="does not begin with a pid"):
        ByPidFile(str(path))()


async def test_ones_own_child_has_no_down_finding_and_leaks_nothing(scene):
    async def offload(function):
        return await trio.to_thread.run_sync(function, abandon_on_cancel=True)

    def locate():
        return scene.processes[-1].pid if scene.processes else None

    async with trio.open_nursery() as nursery:
        nursery.start_soon(watch, scene.agent, offload, "d", WatchSettings(), locate)
        await trio.testing.wait_all_tasks_blocked()
        await scene.daemon(state="down")
        before = len(os.listdir("/proc/self/fd"))
        for _ in range(3):
            child = scene.start()
            await scene.daemon(pid=child.pid)
            child.kill()
            await scene.daemon(state="down")
        await scene.until(lambda: len(os.listdir("/proc/self/fd")) <= before)
        nursery.cancel_scope.cancel()
    assert scene.agent.events() == []


def test_in_a_real_agent_a_console_sees_it_and_probes_get_their_signals(scene, hub_site, tmp_path):
    child = scene.start()
    (log := tmp_path / "d.log").write_text("one\ntwo\n")
    # An exec keeps the mask, and grep changes no signal's disposition.
    unmasked = [shutil.which("grep"), "-q", r"SigBlk:\s0*$", "/proc/self/status"]
    probe = {"name": "mask", "command": unmasked, "timeout": 30}
    daemon = {"name": "d", "pid": child.pid, "interval": 0.1, "probe": [probe]}
    hub_site.agent(plugins={"process": {"daemon": [daemon | {"log": [{"path": str(log)}]}]}})
    console = hub_site.console()
    eventually(lambda: any("process.daemon" in each.schemas for each in console.agents()))
    eventually(lambda: console.get("process.daemon", where="probes.mask=ok").items)
    assert console.call("worker", "process.daemon", "tail", {"lines": 1}) == ["two"]
    with console.events(from_start=True) as events:
        child.send_signal(signal.SIGSTOP)
        raised = until(events, lambda event: event.schema == "staysail.finding_raised")[-1]
    assert raised.values["summary"] == f"d (pid {child.pid}) is stopped by a signal"
