import os
import signal
import threading

import pytest
import trio

from staysail_plugins.process import evidence, procfs, stillness
from staysail_plugins.process.stillness import Stillness

#: posix_spawn sleeps uninterruptibly while its child opens the FIFO.
UNINTERRUPTIBLE = """
import ctypes, sys, threading, time
libc, actions = ctypes.CDLL(None), ctypes.create_string_buffer(256)
libc.posix_spawn_file_actions_init(actions)
libc.posix_spawn_file_actions_addopen(actions, 9, sys.argv[1].encode(), 0, 0)
def wait():
    argv = (ctypes.c_char_p * 2)(b"true")
    libc.posix_spawnp(ctypes.byref(ctypes.c_int()), b"true", actions, None, argv, None)
threading.Thread(target=wait).start() if sys.argv[2] == "worker" else wait()
time.sleep(600)
"""


@pytest.fixture
def fifo(tmp_path):
    os.mkfifo(path := tmp_path / "fifo")
    yield path
    os.close(os.open(path, os.O_RDWR))


def need_tracing(pid):
    try:
        procfs.read(pid, "syscall")
    except OSError as error:
        pytest.skip(f"this kernel does not show system calls: {error}")


async def test_a_stopped_daemon_is_reported_once_and_cleared(scene):
    child = scene.start()
    async with scene.watching(pid=child.pid):
        child.send_signal(signal.SIGSTOP)
        found = await scene.finding(saying="effective user: ")
        assert "state: stopped" in found["evidence"] and "SIGCONT" in found["advice"]
        await trio.sleep(0.2)  # more samples, which must add no event
        child.send_signal(signal.SIGCONT)
        await scene.until(lambda: not scene.findings())
    assert [event.schema for event in scene.agent.events()] == [
        "staysail.finding_raised",
        "staysail.finding_cleared",
    ]


@pytest.mark.parametrize("thread", ["main", "worker"])
async def test_a_long_uninterruptible_sleep_is_reported(scene, fifo, thread):
    child = scene.python(UNINTERRUPTIBLE, fifo, thread)
    async with scene.watching(pid=child.pid, stuck_after=0.3):
        await scene.finding(saying="has been in uninterruptible sleep")
        await scene.finding(saying="state: uninterruptible")
        await scene.until(lambda: procfs.children(child.pid))
        descriptor = os.open(fifo, os.O_RDWR)
        await scene.until(lambda: not scene.findings())
        os.close(descriptor)


def test_a_process_that_gets_on_is_not_stuck_and_a_frozen_one_is(monkeypatch):
    status = procfs.status("self")._replace(state="uninterruptible", threads=1)
    judge = Stillness(os.getpid(), 30)
    for n in range(5):
        assert judge.sample(status._replace(switches=n), n * 100)[1] is None
    assert judge.sample(status._replace(switches=4), 429)[1] is None
    assert "for 31 s" in judge.sample(status._replace(switches=4), 431)[1]
    traced = status._replace(state="traced", switches=9)
    assert [judge.sample(traced, 500)[1] for _ in "ab"] == [None, "is stopped by a debugger"]
    monkeypatch.setattr(stillness, "wait_channel", lambda *_: "do_freezer_trap")
    assert judge.sample(status._replace(state="sleeping"), 600)[0] == "frozen"


async def test_a_daemon_wedged_opening_a_log_is_named_with_the_file(scene, fifo):
    child = scene.start("sh", "-c", "echo > fifo", cwd=fifo.parent)
    need_tracing(child.pid)
    async with scene.watching(pid=child.pid, probe=[{"name": "query", "command": "exit 3"}]):
        found = await scene.finding(saying=f"file: {fifo}")
    assert "fails its probe 'query'" in found["summary"]
    assert {"state: sleeping", "system call: openat"} <= set(found["evidence"])


async def test_a_daemon_wedged_on_an_open_log_is_named_with_the_descriptor(scene, fifo):
    code = "import os, sys; os.dup2(os.open(sys.argv[1], 2), 7); os.write(7, bytes(10**7))"
    child = scene.python(code, fifo)
    need_tracing(child.pid)
    wanted = {"system call: write", f"descriptor: 7, {fifo}"}
    await scene.until(lambda: wanted <= set(evidence.gather(child.pid)))


async def test_reads_that_hang_stall_nothing_and_hold_one_thread_each(scene, fifo, monkeypatch):
    hung, real_stat = [], os.stat

    def hang(*_):
        hung.append(threading.get_ident())
        with open(fifo):
            raise OSError("the mount is back")

    monkeypatch.setattr(procfs, "command", hang)
    monkeypatch.setattr(procfs, "user_name", str)
    monkeypatch.setattr(evidence, "_waiting", hang)
    monkeypatch.setattr(os, "stat", lambda p, **k: hang() if p == "/dead" else real_stat(p, **k))
    child = scene.start()
    probe = {"name": "beat", "file": "/dead", "max_age": 1}
    async with scene.watching({"name": "e", "pid_file": "/dead"}, pid=child.pid, probe=[probe]):
        await scene.finding(saying="no answer in")
        await scene.until(lambda: len(hung) == 4)
        await trio.sleep(0.3)  # more periods, which must add no thread
        child.send_signal(signal.SIGSTOP)
        assert "reading more timed out" in (await scene.finding(saying="stopped by"))["evidence"]
        child.kill()
        await scene.finding("down-daemon")
        assert len(hung) == 4 and not scene.findings()
