"""What ``fleet`` looks through: new consoles, a subscriber, and a listener on stock proton."""

import collections
import contextlib
import gc
import multiprocessing
import threading
import time
from concurrent.futures import ProcessPoolExecutor

import msgpack
import psutil

from staysail.console import Gap, Record, State, connect
from support.plain_client import PlainClient

QUEUE, JOB_DONE = "bench.queue", "bench.job_done"


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def alive(console):
    return sum(info.state is State.ALIVE for info in console.agents())


def _resident():
    gc.collect()
    return psutil.Process().memory_info().rss


def survey(url):
    """Connect, find the agents, and query their objects."""
    began = time.monotonic()
    with connect(url) as console:
        agents = alive(console)
        found, cpu = time.monotonic(), time.process_time()
        records = console.get(QUEUE).items
        queried, cpu = time.monotonic(), time.process_time() - cpu
    whole = {(each.agent, each.key["name"]) for each in records if "depth" in each.values}
    seconds = {"finding": found - began, "querying": queried - found, "query_cpu": cpu}
    return {"agents": agents, "objects": len(whole), **seconds}


def memory_to_hold(url):
    """The resident bytes that a console with all the agents adds, and that each object does."""
    bare = _resident()
    with connect(url) as console:
        console.agents()
        listening = _resident()
        held = console.get(QUEUE)
        return listening - bare, (_resident() - listening) / len(held.items)


def look_at_everything(url, objects):
    """Discover, query, follow events, and watch until every object has been shown."""
    with connect(url) as console, console.events():
        console.get(QUEUE)
        with console.watch(QUEUE, interval=3600) as changes:
            seen = set()
            while len(seen) < objects:
                if isinstance(item := changes.receive(60), Record):
                    seen.add((item.agent, item.key["name"]))


@contextlib.contextmanager
def overheard(url):
    """Gives a list that, after the block, holds the size and body of all that was broadcast."""
    messages = []
    with PlainClient(url) as client:
        queue = client.declare()
        for kind in ("beat", "data", "event"):
            client.bind(queue, f"staysail.{kind}.#")
        client.bind(queue, end := client.own("reply.bystander"))
        yield messages
        client.send(end, b"end")
        client.attach(queue)  # only now, so that reading takes nothing from what is measured
        while (body := client.receive_bytes()[1]) != b"end":
            messages.append((len(body), msgpack.unpackb(body)))


def first_heartbeats(url, agents, patience):
    """When each agent is first heard, in order. Those that never are, are left out."""
    heard, give_up = {}, time.monotonic() + patience
    with PlainClient(url) as client, contextlib.suppress(TimeoutError):
        client.listen("staysail.beat.#", client.own("reply.witness"))
        # For those that were quicker than we were.
        client.send(client.own("locate.all"), {"v": 1, "type": "locate", "reply": "witness"})
        while len(heard) < agents and time.monotonic() < give_up:
            heard.setdefault(msgpack.unpackb(client.receive_bytes()[1])["agent"], time.monotonic())
    return list(heard.values())


class Subscriber(contextlib.ExitStack):
    """A console that follows the fleet's events, and keeps each agent's numbers as they come."""

    def __init__(self, url):
        super().__init__()
        self.numbers, self.gaps = collections.defaultdict(list), 0
        self._url, self._stop = url, threading.Event()

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.console = stack.enter_context(connect(self._url))
            events = stack.enter_context(self.console.events(schema=JOB_DONE))
            reader = threading.Thread(target=self._read, args=(events,))
            reader.start()
            stack.callback(reader.join)
            stack.callback(self._stop.set)
            self.push(stack.pop_all())
        return self

    def _read(self, events):
        while not self._stop.is_set():
            with contextlib.suppress(TimeoutError):
                if isinstance(item := events.receive(0.5), Gap):
                    self.gaps += 1
                else:
                    self.numbers[item.agent].append(item.values["job"])
