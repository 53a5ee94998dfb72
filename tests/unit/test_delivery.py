"""Both ends of the event protocol, joined in memory through a network that does its worst.

The agent's side is the real ``Holdings`` over a journal that is a dict. The console's side is the
real ``Sequencer``. Messages are dropped, repeated and delayed, and every party restarts.
"""

import heapq
import itertools
from random import Random

import pytest

from staysail._journal.holdings import Holdings
from staysail._journal.store import Closed, Trimmed
from staysail._protocol.messages import Batch, Heartbeat, Holding, decode, encode
from staysail._protocol.sequencer import Events, Missing, Position, Sequencer, Source

STEP = 0.1


class World:
    def __init__(self, seed, *, lossy_journal, patience=1e9):
        self.rng, self.lossy_journal, self.patience = Random(seed), lossy_journal, patience
        self.now, self.in_transit, self.order = 1.0, [], itertools.count()
        self.faulty = True
        self.emitted, self.stored = [], {}
        self.holdings, self.saved, self.up = None, {}, False
        self.output, self.positions = [], {}
        self.start_console()
        self.start_agent()

    # The network.

    def post(self, deliver, *arguments):
        copies = self.rng.choices([0, 1, 2], [2, 7, 1])[0] if self.faulty else 1
        for _ in range(copies):
            delay = self.rng.expovariate(1) if self.faulty and self.rng.random() < 0.3 else 0
            heapq.heappush(
                self.in_transit, (self.now + delay, next(self.order), deliver, arguments)
            )

    def restart_broker(self):
        self.in_transit.clear()
        self.next = {}

    # The agent.

    def start_agent(self):
        before = self.holdings
        stream = f"s{next(self.order)}"
        own = Holding(stream, "worker", 1, 0, 0, int(self.now * 1e9), durable=True)
        self.holdings, self.next, self.up = Holdings(own), {}, True
        if before:
            self.saved[before.own.stream] = Closed(
                # The ring knows the last number. How far the broker had got is as last saved.
                before.own._replace(end="exact", sent=self.rng.randint(0, before.own.sent)),
                False,
            )
            self.holdings.add(self.saved.values())
            self.holdings.follow(before.own.stream)

    def emit(self):
        own = self.holdings.own
        self.emitted.append((own.stream, own.last + 1))
        if not (self.lossy_journal and self.rng.random() < 0.1):  # a full ring
            self.stored[own.stream, own.last + 1] = ["t.tick", 1, int(self.now * 1e9), {}]
        self.holdings.update(own.stream, last=own.last + 1, touched=int(self.now * 1e9))

    def evict(self):
        for stream, number in list(self.stored)[: self.rng.randint(1, 20)]:
            del self.stored[stream, number]
            self.holdings.trim(Trimmed({stream: number + 1}, [], 0))

    def batch(self, about, start, request=""):
        held = (n for n in range(start, about.last + 1) if (about.stream, n) in self.stored)
        first = next(held, max(start, about.last + 1))
        events = []
        while len(events) < 5 and (about.stream, first + len(events)) in self.stored:
            events.append(self.stored[about.stream, first + len(events)])
        run = self.holdings.own.stream
        return Batch("worker", run, about, start, first, request=request, events=events)

    def publish(self):
        for about in self.holdings.unsent()[:1]:
            batch = self.batch(about, self.next.get(about.stream, about.sent + 1))
            last = batch.first + len(batch.events) - 1
            self.next[about.stream] = last + 1
            self.post(self.receive, encode(batch))
            # The broker says yes, whether or not it then loses the message.
            self.holdings.settled(
                about.stream, last, announced=bool(about.end) and last >= about.last
            )

    def beat(self):
        run, heads = self.holdings.own.stream, self.holdings.heads()
        self.post(self.receive, encode(Heartbeat("worker", run, 0.0, 0, 1.0, streams=heads)))

    def serve(self, ask):
        if self.up and ask.run == self.holdings.own.stream:
            about = self.holdings.get(ask.of)
            batch = (
                self.batch(about, ask.start, "r")
                if ask.start
                else Batch("worker", ask.run, about, 1, 1, request="r")
            )
            self.post(self.receive, encode(batch))

    # The console, as a named subscription.

    def start_console(self):
        def find(source):
            return self.holdings.own.stream if self.up else None

        self.sequencer = Sequencer(0, find, self.patience, self.positions.values())

    def receive(self, body):
        message = decode(body)
        source = Source(message.agent, message.stream, "user")
        if isinstance(message, Batch):
            self.sequencer.receive(message, source, len(body))
        else:
            for about in message.streams:
                self.sequencer.hear(about, source)

    def read(self):
        while self.sequencer.ready:
            item = self.sequencer.ready.popleft()
            if isinstance(item, Position):
                self.positions[item.stream] = item
            else:
                size = len(item.events) if isinstance(item, Events) else item.size or 0
                position = self.positions[item.stream]
                self.positions[item.stream] = position._replace(next=item.first + size)
                self.output.append(item)

    def step(self):
        self.now += STEP
        chance = self.rng.random
        if self.faulty:
            if self.up and chance() < 0.02:
                self.up = False
            if chance() < 0.01:
                self.restart_broker()
            if chance() < 0.01:
                self.start_console()
            if self.up and self.lossy_journal and chance() < 0.05:
                self.evict()
        if not self.up and chance() < 0.1:
            self.start_agent()
        if self.up:
            for _ in range(self.rng.randint(0, 6) if self.faulty and chance() < 0.6 else 0):
                self.emit()
            if chance() < 0.7:
                self.publish()
            if chance() < 0.1:
                self.beat()
            self.saved.update((each.about.stream, each) for each in self.holdings.take_changes())
        while self.in_transit and self.in_transit[0][0] <= self.now:
            *_, deliver, arguments = heapq.heappop(self.in_transit)
            deliver(*arguments)
        for ask in self.sequencer.tick(STEP):
            self.post(self.serve, ask)
        self.read()

    def play(self):
        for _ in range(300):
            self.step()
        self.faulty = False
        for _ in range(600):
            self.step()
        return self

    def accounted(self):
        """Each number that came out, and whether it came as an event."""
        return [
            ((item.stream, item.first + offset), isinstance(item, Events))
            for item in self.output
            for offset in range(len(item.events) if isinstance(item, Events) else item.size or 0)
        ]


@pytest.mark.parametrize("seeds", [range(n, n + 50) for n in range(0, 150, 50)], ids=str)
def test_every_event_arrives_once_and_in_order(seeds):
    for seed in seeds:
        world = World(seed, lossy_journal=False).play()
        assert world.accounted() == [(identity, True) for identity in world.emitted], seed
        assert not [item for item in world.output if isinstance(item, Missing)], seed


@pytest.mark.parametrize("seeds", [range(n, n + 50) for n in range(0, 150, 50)], ids=str)
def test_delivered_plus_declared_missing_equals_emitted(seeds):
    gaps = 0
    for seed in seeds:
        world = World(seed, lossy_journal=True).play()
        accounted = world.accounted()
        assert [identity for identity, _ in accounted] == world.emitted, seed
        missing = {identity for identity, delivered in accounted if not delivered}
        assert missing.isdisjoint(world.stored), seed
        gaps += len(missing)
    assert gaps > 1000


def test_an_impatient_console_declares_gaps_and_never_repeats_or_hides_a_loss():
    gave_up = 0
    for seed in range(100):
        world = World(seed, lossy_journal=False, patience=0.5).play()
        numbers = [identity for identity, _ in world.accounted()]
        assert len(numbers) == len(set(numbers)), seed
        open_ended = {
            i.stream: i.first for i in world.output if isinstance(i, Missing) and not i.size
        }
        for stream, number in set(world.emitted) - set(numbers):
            assert number >= open_ended[stream], seed
        for stream in {stream for stream, _ in numbers}:
            own = [number for each, number in numbers if each == stream]
            assert own == list(range(1, len(own) + 1)), seed
        gave_up += any(isinstance(item, Missing) for item in world.output)
    assert gave_up > 50


def holding(**fields):
    return Holding("s", "worker", 1, **{"last": 9, "sent": 9, "started": 10} | fields)


SOURCE = Source("worker", "s", "user")


def gaps_after_patience(about):
    sequencer = Sequencer(5, lambda source: None, 60)
    sequencer.hear(about, SOURCE)
    for _ in range(200):
        sequencer.tick(1)
    return [(item.first, item.size) for item in sequencer.ready if isinstance(item, Missing)]


def test_a_dead_agents_unsent_backlog_is_a_gap_only_if_it_was_in_memory():
    assert gaps_after_patience(holding(sent=4, durable=True)) == [(1, 4)]
    assert gaps_after_patience(holding(sent=4, end="exact")) == [(1, 9)]
    assert gaps_after_patience(holding(sent=4)) == [(1, 4), (5, None)]


def test_a_follower_skips_history_and_asks_where_a_busy_stream_crosses_its_start():
    sequencer = Sequencer(100, lambda source: "s", 60)
    sequencer.hear(holding(touched=50, durable=True), SOURCE)
    assert (sequencer.tick(1), sequencer.ready[0].next) == ([], 10)

    sequencer = Sequencer(100, lambda source: "s", 60)
    sequencer.hear(about := holding(touched=150, durable=True), SOURCE)
    assert [(ask.start, ask.since) for ask in sequencer.tick(0)] == [(0, 100)]
    sequencer.receive(Batch("worker", "s", about, 7, 7, request="r"), SOURCE, 1)
    assert [ask.start for ask in sequencer.tick(0)] == [7]


def test_another_user_cannot_feed_a_stream():
    sequencer = Sequencer(0, lambda source: "s", 60)
    sequencer.hear(holding(), SOURCE)
    forged = Batch("eve", "x", holding(), 1, 1, events=["forged"])
    sequencer.receive(forged, Source("eve", "x", "eve"), 1)
    assert not [item for item in sequencer.ready if isinstance(item, Events)]


def converse(sequencer, held, seconds):
    """Answer replays from ``held``, which maps each live run to its streams."""
    for _ in range(seconds * 10):
        for ask in sequencer.tick(0.1):
            if about := held[ask.run].get(ask.of):
                start = ask.start or 1
                events = list(range(start, about.last + 1))
                batch = Batch(ask.agent, ask.run, about, start, start, request="r", events=events)
                sequencer.receive(batch, Source(ask.agent, ask.run, "user"), 1)
            else:
                sequencer.disowned(ask.of, ask.run)


def outline(sequencer):
    return [
        (item.stream, len(item.events) if isinstance(item, Events) else "gap")
        for item in sequencer.ready
        if isinstance(item, Events | Missing)
    ]


def run_of(stream, previous="", end="exact"):
    return holding(durable=True, end=end, previous=previous)._replace(stream=stream)


def test_patience_is_for_absent_agents_and_a_live_one_is_always_asked():
    sequencer = Sequencer(0, lambda source: "s", 0)
    sequencer.hear(about := run_of("s", end=""), SOURCE)
    converse(sequencer, {"s": {"s": about}}, 2)
    assert outline(sequencer) == [("s", 9)]


def test_a_run_that_adopts_a_stream_after_disowning_it_is_asked_again():
    held = {"new": {"new": run_of("new", "old", end="")}}
    sequencer = Sequencer(0, lambda source: "new", 60)
    sequencer.hear(held["new"]["new"], Source("worker", "new", "user"))
    converse(sequencer, held, 5)
    held["new"]["old"] = run_of("old")
    converse(sequencer, held, 70)
    assert outline(sequencer) == [("old", 9), ("new", 9)]


def test_a_line_of_runs_is_followed_to_the_sibling_that_adopted_it():
    live = {"worker#2": "b", "worker": "w"}
    sequencer = Sequencer(0, lambda source: live[source.agent], 60)
    sequencer.hear(run_of("b", "a", end=""), Source("worker#2", "b", "user"))
    live["worker#2"] = "c"
    held = {"c": {}, "w": {"a": run_of("a"), "b": run_of("b", "a")}}
    for _ in range(15):
        sequencer.hear(held["w"]["b"], Source("worker", "w", "user"))
        converse(sequencer, held, 5)
    assert outline(sequencer) == [("a", 9), ("b", 9)]


def test_heartbeats_come_round_to_every_line_of_runs():
    holdings = Holdings(run_of("own", end=""))
    holdings.add(Closed(run_of(f"s{n}"), True) for n in range(200))
    beats = [[about.stream for about in holdings.heads()] for _ in range(4)]
    assert all(len(beat) <= 64 and beat[-1] == "own" for beat in beats)
    assert len(set().union(*beats)) == 201
