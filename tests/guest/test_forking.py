"""A forked child is a new agent if it wants one, and never harms its parent's."""

import pytest

from support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.usefixtures("each_python")


def test_workers_get_their_own_names_and_counters_and_leave_the_parent_alone(host):
    host.run("""
        import subprocess
        never_hurry()
        before = descriptors()
        agent = staysail.start()
        queue = agent.add(Queue(name="inbox"))
        queue.handled.inc(10)
        assert agent.emit(Tick(n=0)) and agent.flush(PATIENCE)

        def idle():
            ours = ("socket:", "anon_inode:", "/dev/shm/staysail")
            kept = [v for v in descriptors().values() if v.startswith(ours) or ".lock" in v]
            assert set(kept) <= set(before.values()), kept
            assert len(os.listdir("/proc/self/task")) == 1
            with open("/proc/self/maps") as maps:
                assert "/dev/shm/staysail" not in maps.read()
        assert reap(in_child(idle)) == 0
        subprocess.run(["true"], preexec_fn=os.setsid, check=True)

        gate, opener = os.pipe()
        def work(n):
            os.close(opener)
            queue.handled.inc()
            assert agent.emit(Tick(n=n)) and agent.flush(PATIENCE)
            tell(name=agent.name, handled=queue.handled.value)
            os.read(gate, 1)
        workers = [in_child(work, n) for n in (1, 2)]
        def both_told():
            with open(os.environ["GUEST_FACTS"], "a+") as facts:
                return facts.seek(0) or len(facts.readlines()) == 2
        eventually(both_told)
        os.close(opener)
        assert list(map(reap, workers)) == [0, 0]
        assert agent.emit(Tick(n=3)) and agent.flush(PATIENCE)
        assert (queue.handled.value, agent._health.reconnects) == (10, 0)
    """)
    assert sorted(host.told("name")) == [f"{host.name}#2", f"{host.name}#3"]
    assert host.told("handled") == [1, 1]
    host.await_all_stopped(3)
    sources = {tick.values["n"]: tick.agent for tick in host.events(4)}
    assert sources[0] == sources[3] == host.name
    assert {sources[1], sources[2]} == set(host.told("name"))


def test_children_forked_from_a_busy_agent_neither_hang_nor_hold_its_descriptors(host):
    host.run("""
        import logging, threading
        logging.disable()  # a close that overruns on a loaded machine is reported as a crash
        before, stop = set(descriptors().values()), threading.Event()
        agent = staysail.start(sync_interval=0.01)
        def churn():
            while not stop.is_set():
                with staysail.start(name="other", ring_bytes=2**14) as other:
                    other.emit(Tick(n=0))
                    other.flush(0.02)
        thread = threading.Thread(target=churn)
        thread.start()
        for n in range(21):
            if not (pid := os.fork()):
                ours = ("socket:", "anon_inode:[eventpoll]")
                kept = {v for v in descriptors().values() if v.startswith(ours)} - before
                if n % 10 == 0:
                    agent.emit(Tick(n=n))
                    kept = kept if agent.flush(PATIENCE) else "no flush"
                    agent.close()
                tell(kept=list(kept))
                os._exit(0)
            assert reap(pid) == 0
        stop.set()
        thread.join()
    """)
    assert host.told("kept") == [[]] * 21
    assert sorted(host.numbers(3)) == [0, 10, 20]


def test_a_lock_file_that_was_being_opened_at_a_fork_is_not_kept_locked_by_the_child(host):
    host.run("""
        import fcntl, threading
        opened, forked, real = threading.Event(), threading.Event(), os.open
        def slow_open(path, *args, **named):
            descriptor = real(path, *args, **named)
            if str(path).endswith("1.lock"):
                opened.set()
                forked.wait()
            return descriptor
        gate, opener = os.pipe()
        if not (parent := os.fork()):
            os.close(opener)
            os.open = slow_open
            agent = staysail.start()
            opened.wait()
            if not os.fork():
                os.read(gate, 1)
                os._exit(0)
            forked.set()
            os._exit(0 if agent.flush(PATIENCE) else 1)
        assert reap(parent) == 0
        with open(f"state/{os.environ['STAYSAIL_NAME']}/1.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    """)


def test_events_from_before_our_fork_hook_stay_out_of_the_parents_ring(host):
    host.run(
        """
        import threading
        agent, parent, local = staysail.start(), os.getpid(), threading.local()
        class Session:
            def __del__(self):
                if os.getpid() != parent:
                    agent.emit(Tick(n=1))
        def hold():
            local.session = Session()
            held.set()
            time.sleep(3600)
        held = threading.Event()
        threading.Thread(target=hold, daemon=True).start()
        held.wait()
        assert reap(in_child(lambda: agent.flush(PATIENCE))) == 0
        agent.emit(Tick(n=3))
        assert agent.flush(PATIENCE)
        """,
        before="""
        import os
        os.register_at_fork(after_in_child=lambda: agent.emit(Tick(n=2)))
        """,
    )
    sources = {tick.values["n"]: tick.agent for tick in host.events(3)}
    assert sources == {1: f"{host.name}#2", 2: f"{host.name}#2", 3: host.name}


def test_a_child_forked_inside_a_method_ends_with_the_method(host):
    host.spawn("""
        class Forker(staysail.Managed, schema="acme.forker"):
            @staysail.method
            def fork(self, status: int) -> int:
                if pid := os.fork():
                    return reap(pid)
                agent.emit(Tick(n=status))
                if status:
                    sys.exit(status)
                return -1
        never_hurry()
        agent = staysail.start()
        agent.add(Forker())
        tell(ready=agent.flush(PATIENCE))
        sys.stdin.read()
    """)
    host.await_fact("ready")
    eventually(lambda: host.console.get("acme.forker", agent=host.name).items)
    for status in (0, 6):
        arguments = {"status": status}
        ended = host.console.call(host.name, "acme.forker", "fork", arguments, timeout=PATIENCE)
        assert ended == status
    host.finish()
    assert sorted(host.numbers(2)) == [0, 6]


def test_multiprocessing_children_deliver_and_say_goodbye(host):
    host.run("""
        import multiprocessing, threading
        never_hurry()
        agent = staysail.start()

        def work(n):
            def later():
                threading.main_thread().join()
                assert agent.emit(Tick(n=n + 1)) and agent.flush(PATIENCE)
            assert agent.emit(Tick(n=n)) and agent.flush(PATIENCE)
            threading.Thread(target=later).start()

        if __name__ == "__main__":
            from staysail._journal.stream import load_label
            assert agent.flush(PATIENCE)
            multiprocessing.set_forkserver_preload(["support.guest"])
            for n, method in enumerate(["fork", "forkserver", "spawn"]):
                child = multiprocessing.get_context(method).Process(target=work, args=[2 * n])
                child.start()
                child.join()
                folder = f"state/{agent.name}"
                runs = [load_label("run", f"{folder}/{slot}/run") for slot in "234"]
                [run] = [run for run in runs if run and run["pid"] == child.pid]
                tell(ending=[method, child.exitcode, run["goodbye"]])
    """)
    assert host.told("ending") == [[way, 0, True] for way in ("fork", "forkserver", "spawn")]
    assert sorted(host.numbers(6)) == list(range(6))


@pytest.mark.parametrize("insides", ["", "_core=NS(_run=NS(GLOBAL_RUN_CONTEXT=NS(runner=NS())))"])
def test_a_trio_with_other_insides_still_leaves_the_child_its_own_agent(host, insides):
    host.run(f"""
        import trio
        from types import SimpleNamespace as NS
        staysail._descriptors.trio = NS(run=trio.run, lowlevel=trio.lowlevel, {insides})
        agent = staysail.start()
        assert agent.flush(PATIENCE)
        def work():
            assert agent.flush(PATIENCE)
            tell(name=agent.name)
        assert reap(in_child(work)) == 0
    """)
    assert host.told("name") == [f"{host.name}#2"]
