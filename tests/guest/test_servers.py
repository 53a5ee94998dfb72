"""Real servers as hosts, and the libraries that monkey-patch them."""

import http.client
import signal
import socket

import pytest

from support.waiting import PATIENCE, eventually

PATCHES = {
    "gevent": "from gevent import monkey; monkey.patch_all()",
    "eventlet": "import eventlet; eventlet.monkey_patch()",
}
QUIET = "import warnings; warnings.simplefilter('ignore'); "  # both warn of late patching

WSGI = """
    never_hurry()
    agent = staysail.start()
    def app(environ, start_response):
        agent.emit(Tick(n=int(environ["PATH_INFO"][1:])))
        answer = f"{agent.flush(PATIENCE)} {agent.name}"
        start_response("200 OK", [("Content-Length", str(len(answer)))])
        return [answer.encode()]
"""


def get(host, path):
    connection = http.client.HTTPConnection("localhost")

    def connect():
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(PATIENCE)
        if connection.sock.connect_ex(str(host.hub.path.with_name(host.name))):
            connection.close()
        assert host.process.poll() is None, host.stderr
        return connection.sock

    eventually(connect)
    try:
        connection.request("GET", path)
        return connection.getresponse().read().decode()
    finally:
        connection.close()


def gunicorn(host, *options):
    place = f"unix:{host.hub.path.with_name(host.name)}"
    fixed = ["--preload", "--bind", place, "--log-level", "warning"]
    host.spawn(WSGI, command=["-W", "ignore", "-m", "gunicorn", *fixed, *options, "program:app"])


def test_gunicorn_workers_forked_from_a_preloaded_master(host):
    gunicorn(host, "--workers", "2", "--max-requests", "2")
    answers = {get(host, f"/{n}") for n in range(6)}
    host.process.send_signal(signal.SIGTERM)
    host.finish(quiet=False)
    assert all(answer.startswith(f"True {host.name}#") for answer in answers)
    host.await_all_stopped(len(answers) + 1)
    assert "goodbye" not in host.stderr
    ticks = host.events(6)
    assert sorted(tick.values["n"] for tick in ticks) == list(range(6))
    assert len({tick.stream for tick in ticks}) >= 3


def test_a_gevent_worker_of_a_preloaded_master_serves_and_is_told_to_use_the_sidecar(host):
    gunicorn(host, "--worker-class", "gevent")
    assert get(host, "/1").startswith("False")
    assert "staysail sidecar" in host.stderr
    host.process.send_signal(signal.SIGTERM)
    host.finish(quiet=False)
    assert host.numbers(1) == [1]


def test_uvicorn_runs_async_methods_on_its_loop_and_keeps_its_own_sigterm(host):
    program = """
        import asyncio
        class Web(staysail.Managed, schema="acme.web"):
            @staysail.method
            async def on_own_loop(self) -> bool:
                return asyncio.get_running_loop() is self.loop

        async def app(scope, receive, send):
            global agent
            if scope["type"] == "http":
                agent.emit(Tick(n=1))
                await send({"type": "http.response.start", "status": 200})
                body = str(await agent.aflush(PATIENCE)).encode()
                return await send({"type": "http.response.body", "body": body})
            await receive()
            async with staysail.open_agent() as agent:
                agent.add(Web()).loop = asyncio.get_running_loop()
                await send({"type": "lifespan.startup.complete"})
                await receive()
                agent.emit(Tick(n=2))
            await send({"type": "lifespan.shutdown.complete"})
    """
    options = ["--uds", str(host.hub.path.with_name(host.name)), "--log-level", "warning"]
    host.spawn(program, command=["-m", "uvicorn", *options, "program:app"])
    assert get(host, "/") == "True"
    eventually(lambda: host.console.get("acme.web", agent=host.name).items)
    assert host.console.call(host.name, "acme.web", "on_own_loop", timeout=PATIENCE) is True
    host.process.send_signal(signal.SIGTERM)
    host.finish(-signal.SIGTERM)  # which uvicorn raises again after its shutdown
    assert host.numbers(2) == [1, 2]


@pytest.mark.parametrize("library", PATCHES)
@pytest.mark.parametrize("patched_first", [True, False])
def test_start_refuses_a_patched_process_and_names_the_sidecar(host, library, patched_first):
    patch = QUIET + PATCHES[library]
    program = f"""
        {"" if patched_first else patch}
        try:
            staysail.start()
        except staysail.ConfigError as error:
            tell(error=str(error))
        os.environ["STAYSAIL_DISABLED"] = "1"
        staysail.start()
    """
    host.run(program, before=patch if patched_first else "")
    [error] = host.told("error")
    assert error.startswith(library)
    assert "staysail sidecar" in error


@pytest.mark.parametrize("library", PATCHES)
def test_patching_under_a_running_agent_stops_it_and_says_why(host, library):
    host.spawn(
        f"""
        import {library}
        agent = staysail.start()
        assert agent.emit(Tick(n=1)) and agent.flush(PATIENCE)
        {PATCHES[library]}
        sys.stdin.read()
        sys.exit(4)
    """,
        before=QUIET,
    )
    eventually(lambda: "staysail sidecar" in host.stderr)
    host.finish(4, quiet=False)
    assert host.numbers(1) == [1]


@pytest.mark.parametrize("goodbye", [False, True])
def test_workers_of_a_pool_that_is_terminated_lose_nothing(host, goodbye):
    host.run(f"""
        import multiprocessing
        never_hurry()
        agent = staysail.start(goodbye_on_sigterm={goodbye})
        def work(n):
            return agent.emit(Tick(n=n)) and (n or agent.flush(PATIENCE))
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert all(pool.map(work, range(50)))
    """)
    if goodbye:
        host.await_all_stopped(2)
    assert host.numbers(50) == list(range(50))
