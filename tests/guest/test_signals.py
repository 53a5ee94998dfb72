"""The host's signals and children are its own, and its handlers may use the agent."""

import signal

from support.waiting import PATIENCE, eventually


def test_handlers_mask_wake_up_descriptor_and_children_are_left_alone(host):
    host.run(
        """
        agent = staysail.start()
        assert agent.emit(Tick(n=1)) and agent.flush(PATIENCE)
        assert signal_state() == before
        def worker():
            assert agent.emit(Tick(n=2)) and agent.flush(PATIENCE)
            assert signal_state() == before
        assert reap(in_child(worker)) == 0
        agent.close()
        assert signal_state() == before
        assert reap(zombie) == 42
        """,
        before="""
        import os, signal
        if not (zombie := os.fork()):
            os._exit(42)
        _, wake = os.pipe2(os.O_NONBLOCK)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGHUP, print)
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        def signal_state():
            handlers = [signal.getsignal(number) for number in signal.valid_signals()]
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, [])
            return handlers, mask, signal.set_wakeup_fd(wake)
        before = signal_state()
        """,
    )


def test_no_signal_lands_on_our_threads_and_methods_run_under_the_hosts_mask(host):
    host.spawn("""
        import signal, subprocess
        from contextlib import suppress
        from pathlib import Path
        class Shell(staysail.Managed, schema="acme.shell"):
            @staysail.method
            def mask(self) -> str:
                status = subprocess.check_output(["cat", "/proc/self/status"], text=True)
                return status.split("SigBlk:")[1].split()[0]
        signal.pthread_sigmask(signal.SIG_SETMASK, [signal.SIGUSR1])
        agent = staysail.start()
        agent.add(Shell())
        assert agent.flush(PATIENCE)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        tell(ready=True)
        sys.stdin.read()
        def all_block_sigterm():
            for task in os.listdir("/proc/self/task"):
                with suppress(FileNotFoundError, ProcessLookupError):
                    status = Path(f"/proc/self/task/{task}/status").read_text()
                    if not int(status.split("SigBlk:")[1].split()[0], 16) >> signal.SIGTERM - 1 & 1:
                        return False
            return True
        eventually(all_block_sigterm)  # a method's answer can overtake the end of its thread's work
        # Were any thread open to them, the default action would end the process here.
        for number in (signal.SIGTERM, signal.SIGUSR1):
            os.kill(os.getpid(), number)
            assert agent.flush(PATIENCE)
            assert signal.sigwait([number]) == number
    """)
    host.await_fact("ready")
    eventually(lambda: host.console.get("acme.shell", agent=host.name).items)
    mask = host.console.call(host.name, "acme.shell", "mask", timeout=PATIENCE)
    assert int(mask, 16) == 1 << signal.SIGUSR1 - 1
    host.finish()


def test_built_ins_and_plugins_take_no_signal_that_the_host_blocks_after_start(host):
    host.spawn("""
        import gc, logging, signal
        def signalling(result):
            os.kill(os.getpid(), signal.SIGTERM)
            tell(taken=signal.sigwait([signal.SIGTERM]))
            return result
        class Meter(staysail.Managed, schema="acme.meter"):
            @staysail.gauge
            def level(self) -> int:
                return signalling(1)
            @staysail.method
            def reset(self) -> int:
                return signalling(2)
        class Meters(staysail.Plugin):
            async def run(self, agent):
                agent.add(Meter())
        agent = staysail.start(plugins=["__main__:Meters"])
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        gc.get_stats = lambda: signalling([{"collections": 3}])
        logging.getLogger("acme").setLevel = signalling
        assert agent.flush(PATIENCE)
        tell(ready=True)
        sys.stdin.read()
    """)
    host.await_fact("ready")
    console, name = host.console, host.name
    (meter,) = eventually(lambda: console.get("acme.meter", agent=name).items)
    assert meter.values["level"] == 1
    assert console.call(name, "acme.meter", "reset", timeout=PATIENCE) == 2
    (process,) = console.get("staysail.process", agent=name).items
    assert process.values["gc_collections"] == 3
    console.call(
        name,
        "staysail.process",
        "set_log_level",
        {"level": "info", "logger": "acme"},
        timeout=PATIENCE,
    )
    host.finish()
    assert host.told("taken") == [signal.SIGTERM] * 4


def test_a_gauge_runs_under_the_mask_of_whoever_added_its_object(host):
    host.spawn("""
        import signal, threading
        class Meter(staysail.Managed, schema="acme.meter"):
            adder: str = staysail.key()
            @staysail.gauge
            def deaf(self) -> bool:
                return signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, [])
        class Meters(staysail.Plugin):
            async def run(self, agent):
                agent.add(Meter(adder="plugin"))
                await self.offload(agent.add, Meter(adder="offload"))
                added.set()
        added = threading.Event()
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        agent = staysail.start(plugins=["__main__:Meters"])
        agent.add(Meter(adder="host"))
        assert added.wait(PATIENCE) and agent.flush(PATIENCE)
        tell(ready=True)
        sys.stdin.read()
    """)
    host.await_fact("ready")
    meters = eventually(lambda: host.console.get("acme.meter", agent=host.name).items)
    deaf = {meter.values["adder"]: meter.values["deaf"] for meter in meters}
    assert deaf == {"host": False, "plugin": True, "offload": True}
    host.finish()


def test_handlers_finalisers_and_loggers_may_interrupt_emit_and_inc(host, each_python):
    host.run("""
        import gc, itertools, logging, signal
        agent = staysail.start()
        queue = agent.add(Queue(name="inbox"))
        numbers, inside = itertools.count(), {"signal": 0, "finaliser": 0}

        def use(kind=None):
            frame = sys._getframe(2) if kind else None
            if frame and frame.f_globals.get("__name__", "").startswith("staysail."):
                inside[kind] += 1
            queue.handled.inc()
            assert agent.emit(Tick(n=next(numbers)))

        class Handler(logging.Handler):
            def emit(self, record):
                use()
                logged.append(record)
        logged = []
        logging.getLogger("staysail").addHandler(Handler())
        class Cycle:
            def __init__(self):
                self.me = self
            def __del__(self):
                use("finaliser")
        def on_alarm(*_):
            use("signal")
            if running:
                signal.setitimer(signal.ITIMER_REAL, 0.0002)

        # In a child, so that the very first use, which starts the agent, is interrupted too.
        if pid := os.fork():
            sys.exit(reap(pid))
        running = True
        signal.signal(signal.SIGALRM, on_alarm)
        signal.setitimer(signal.ITIMER_REAL, 0.0002)
        gc.set_threshold(7)
        logging.getLogger("staysail").setLevel(logging.INFO)
        use()
        for turn in itertools.count():
            Cycle()
            use()
            garbage = [[] for _ in range(turn % 7)]
            if min(inside.values()) >= 20:
                break
        running = False
        signal.setitimer(signal.ITIMER_REAL, 0)
        gc.collect()
        assert agent.flush(PATIENCE)
        eventually(lambda: logged)
        agent.close()
        tell(count=next(numbers), handled=queue.handled.value)
    """)
    [count] = host.told("count")
    assert host.told("handled") == [count]
    assert sorted(host.numbers(count)) == list(range(count))


def test_an_exception_from_a_signal_handler_is_not_taken_for_a_bad_event(host):
    host.run("""
        import signal
        agent = staysail.start()
        def named(number, frame):
            raise TimeoutError
        def starred(*_):
            raise TimeoutError
        event = Tick(n=1)
        for handler in [named, starred] * 100:
            signal.signal(signal.SIGALRM, handler)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.0001)
                while True:
                    assert agent.emit(event)
            except TimeoutError:
                pass
    """)


def test_a_sigterm_in_the_middle_of_closing_waits_for_it(host):
    host.run(
        """
        import signal, threading
        never_hurry()
        agent = staysail.start(goodbye_on_sigterm=True)
        assert agent.flush(PATIENCE)
        # As if it came while Event.wait() held its lock.
        held, usual = threading.Lock(), agent._run.join
        def join(deadline):
            if not held.acquire(blocking=False):
                os._exit(3)
            signal.raise_signal(signal.SIGTERM)
            usual(deadline)
            held.release()
        agent._run.join = join
        agent.close()
        """,
        status=-signal.SIGTERM,
    )
    host.await_all_stopped(1)
