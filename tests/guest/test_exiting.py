"""Exit is the host's own: its status, its silence and its time, whatever the agent is doing."""

import contextlib
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from staysail import RequestError
from support.waiting import PATIENCE, eventually

pytestmark = pytest.mark.usefixtures("each_python")


@contextlib.contextmanager
def relay(hub, stall_at):
    """One connection to the hub, which goes deaf when the client sends these bytes."""
    stalled, held = threading.Event(), contextlib.ExitStack()
    listener = held.enter_context(socket.create_server(("127.0.0.1", 0)))

    def serve():
        with contextlib.suppress(OSError):
            client = held.enter_context(listener.accept()[0])
            server = held.enter_context(socket.create_connection(("127.0.0.1", hub.port)))
            while True:
                source = select.select([client, server], [], [])[0][0]
                if not (data := source.recv(65536)) or (source is client and stall_at in data):
                    return stalled.set()
                (server if source is client else client).sendall(data)

    thread = threading.Thread(target=serve)
    thread.start()
    with held:
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}", stalled
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def test_one_deadline_covers_every_state_of_the_link(host):
    stalls = {
        "tls": b"",
        "sasl": b"ANONYMOUS",
        "attach": b"/management",
        "unsettled": b"acme.tick",
        "full": b"xxxxxxxx",
    }
    with contextlib.ExitStack() as stack:
        relays = {name: stack.enter_context(relay(host.hub, at)) for name, at in stalls.items()}
        host.spawn(f"""
            import socket, threading
            from support.acme import JobFailed
            urls = { ({name: f"amqp://{place}" for name, (place, _) in relays.items()}) }
            urls["tls"] = urls["tls"].replace("amqp", "amqps")
            # Once a listener's queue is full, a further connect hangs.
            with socket.create_server(("127.0.0.1", 0), backlog=0) as full:
                with socket.create_connection(full.getsockname()):
                    urls["connect"] = "amqp://127.0.0.1:%d" % full.getsockname()[1]
                    looking = threading.Event()
                    socket.getaddrinfo = lambda *_, **__: looking.set() or time.sleep(3600)
                    urls["resolve"] = "amqp://localhost"
                    # No timeout but exit's own could end these waits.
                    slow = dict(connect_timeout=3600, heartbeat=3600, tls_verify=False)
                    agents = dict()
                    for name, url in urls.items():
                        agents[name] = staysail.start(url, name=name, **slow)
                    assert agents["full"].flush(PATIENCE) and agents["unsettled"].flush(PATIENCE)
                    agents["unsettled"].emit(Tick(n=1))
                    for _ in range(60):
                        agents["full"].emit(JobFailed(job="x" * 100_000))
                    assert looking.wait(PATIENCE)
                    sys.stdin.read()
                    full.detach()
            sys.exit(7)
        """)
        for name, (_, stalled) in relays.items():
            assert stalled.wait(PATIENCE), (name, host.stderr)
        host.finish(7)


def test_exit_is_clean_beside_protons_own_hook_and_threads_that_keep_emitting(host):
    host.run(
        """
        import proton, threading
        agent = staysail.start()
        queue = agent.add(Queue(name="inbox"))
        def churn():
            while True:
                agent.emit(Tick(n=0))
                queue.handled.inc()
                time.sleep(0)
        for _ in range(2):
            threading.Thread(target=churn, daemon=True).start()
        eventually(lambda: queue.handled.value > 100)
        sys.exit(3)
        """,
        status=3,
    )


def test_events_from_every_stage_of_exit_are_kept_in_order(host):
    host.run(
        """
        never_hurry()
        agent = staysail.start()
        def emit(n, agent=agent, Tick=Tick):
            assert agent.emit(Tick(n=n))
        def on_a_daemon_thread(n):
            wanted.put(n)
            done.get()
        def serve(wanted, done, emit):
            while True:
                done.put(emit(wanted.get()))
        wanted, done = queue.SimpleQueue(), queue.SimpleQueue()
        # With globals of its own, or the thread would keep this module's from being finalised.
        serve, lone = type(serve)(serve.__code__, {}), type(emit)(emit.__code__, {})
        lone.__defaults__ = emit.__defaults__
        threading.Thread(target=serve, args=(wanted, done, lone), daemon=True).start()
        class Last:
            def __del__(self, emit=lone):
                emit(6)
        last = Last()
        threading.Thread(target=lambda: (threading.main_thread().join(), emit(1))).start()
        atexit.register(on_a_daemon_thread, 3)
        atexit.register(emit, 2)
        emit(0)
        """,
        before="""
        import atexit, queue, threading
        atexit.register(lambda: (emit(4), on_a_daemon_thread(5)))
        """,
    )
    assert host.numbers(7) == list(range(7))


STARTS = {
    "handler": "atexit.register(use)",
    "daemon thread": """
        asked, done = threading.Event(), threading.Event()
        threading.Thread(target=lambda: (asked.wait(), use(), done.set()), daemon=True).start()
        atexit.register(lambda: (asked.set(), done.wait()))
    """,
    "destructor": """
        class Last:
            def __del__(self):
                use()
        last = Last()
    """,
}


@pytest.mark.parametrize("place", STARTS)
def test_an_agent_that_is_first_started_during_exit_keeps_its_event(host, place):
    before = """
        import atexit, threading
        def use():
            agent = staysail.start()
            assert agent.emit(Tick(n=1))
            assert not agent.flush(3600)
    """
    host.run(STARTS[place], before=before)
    assert host.numbers(1) == [1]


def test_a_destructor_that_outlives_our_modules_is_refused_with_no_traceback(host):
    host.run("""
        class Last:
            def __del__(self):
                self.write(self.facts, b'{"kept": %d}\\n' % self.agent.emit(self.event))
                self.queue.handled.inc()
                self.agent.close()
        os.last = last = Last()  # an early module is cleared late
        last.write, last.facts = os.write, os.open("facts", os.O_WRONLY | os.O_CREAT)
        last.agent, last.event = staysail.start(), Tick(n=1)
        last.queue = last.agent.add(Queue(name="inbox"))
        sys.modules_that_last = list(sys.modules.values())
        del last
    """)
    assert host.told("kept") == [False]


def test_an_interrupt_in_the_exit_hook_neither_shows_nor_cuts_it_short(host):
    host.run(
        """
        import signal
        never_hurry()
        agent = staysail.start()
        agent.emit(Tick(n=1))
        assert agent.flush(PATIENCE)
        journal = agent._run.service.journal
        finish = journal.finish
        async def interrupt_then_finish():
            os.kill(os.getpid(), signal.SIGINT)
            eventually(lambda: interrupted)
            await finish()
        def interrupt(*_):
            interrupted.append(True)
            raise KeyboardInterrupt
        interrupted, journal.finish = [], interrupt_then_finish
        signal.signal(signal.SIGINT, interrupt)
        sys.exit(5)
        """,
        before="""
        import atexit
        atexit.register(lambda: tell(freed=agent._run.service.released.is_set()))
        """,
        status=5,
    )
    assert host.told("freed") == [True]


def test_stuck_and_printing_code_delays_neither_heartbeats_nor_exit(host):
    host.spawn("""
        import trio
        # A reader that lags, so that the writers spend their time inside the stream's lock.
        lag = "import os, time\\nwhile os.read(0, 65536): time.sleep(0.001)"
        reader, writer = os.pipe()
        command = [sys.executable, "-S", "-c", lag]
        os.posix_spawn(command[0], command, {}, file_actions=[(os.POSIX_SPAWN_DUP2, reader, 0)])
        os.dup2(writer, 1)
        class Stuck(staysail.Managed, schema="acme.stuck"):
            @staysail.method
            def sleep(self) -> None:
                tell(entered="sleep")
                time.sleep(3600)
            @staysail.method
            def chatter(self) -> None:
                tell(entered="chatter")
                while True:
                    print("x" * 100_000, flush=True)
            @staysail.method
            async def spin(self) -> None:
                tell(entered="spin")
                while True:
                    await trio.sleep(0.001)
            @staysail.gauge
            def level(self) -> int:
                tell(entered="level")
                while True:
                    print("y" * 100_000)
        agent = staysail.start(heartbeat=0.3)
        agent.add(Stuck())
        tell(ready=agent.flush(PATIENCE))
        sys.stdin.read()
        sys.exit(9)
    """)
    host.await_fact("ready")
    eventually(lambda: host.console.get("staysail.agent", agent=host.name).items)

    def enter(member):
        while member not in host.told("entered"):
            with contextlib.suppress(RequestError):
                if member == "level":
                    host.console.get("acme.stuck", agent=host.name, timeout=0.2)
                else:
                    host.console.call(host.name, "acme.stuck", member, timeout=0.2)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(enter, ["sleep", "spin", "chatter", "level"]))
    heard = host.console.agents(host.name)[0].last_seen
    eventually(lambda: (host.console.agents(host.name)[0].last_seen - heard).total_seconds() > 0.2)
    host.finish(9)


def test_a_thread_that_exit_finds_in_a_finaliser_is_silent_and_the_hosts_errors_still_show(host):
    host.run(
        """
        class Slow:
            def __del__(self):
                try:
                    entered.set()
                    while True:
                        time.sleep(0.001)
                finally:
                    left.set()
        class Tidies(staysail.Plugin):
            async def run(self, agent):
                await self.offload(lambda: bool(Slow()))
        staysail.start(plugins=["__main__:Tidies"])
        assert entered.wait(PATIENCE)
        """,
        before="""
        import atexit, sys, threading
        entered, left = threading.Event(), threading.Event()
        sys.unraisablehook = lambda unraisable: tell(shown=unraisable.exc_type.__name__)
        class Faulty:
            def __del__(self):
                raise KeyError
        @atexit.register
        def after_our_hook():
            assert left.wait(PATIENCE)
            eventually(lambda: all(t.name != "staysail-errand" for t in threading.enumerate()))
            Faulty()
        """,
    )
    assert host.told("shown") == ["KeyError"]


def test_exit_never_wrecks_a_plugins_loop(host):
    """A loop that is too busy to end in time is nearly always inside trio."""
    for _ in range(3):
        host.run("""
            import trio
            class Spins(staysail.Plugin):
                async def run(self, agent):
                    with trio.CancelScope(shield=True):
                        while not running.append(True):
                            await trio.sleep(0)
            running = []
            # A fresh name, as the last run may have had no time for its goodbye.
            staysail.start(name=f"spins-{os.getpid()}", plugins=["__main__:Spins"])
            eventually(lambda: running)
        """)
