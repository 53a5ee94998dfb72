"""A host ends with its own status whatever the broker does. ``make bench`` times the same."""

from benchmarks._hosts import NAME, Host, absent_broker, rapid_rounds
from staysail.console import EventRecord, connect
from support.brokers import short_folder

ROUNDS = 6


def unclean_rounds(url, seed):
    return [(plan, end) for plan, end in rapid_rounds(url, ROUNDS, seed=seed) if not end.clean]


def test_exit_leaves_a_frozen_broker_and_the_next_start_delivers_what_was_pending(broker):
    count = 20_000  # many batches, so that exit finds the publisher in the middle of its work
    with short_folder() as state:
        with Host(broker.url, state) as host:
            host.await_link()
            with broker.frozen():
                assert host.ask(f"emit {count}") == str(count)
                assert host.ask("flush 0.05") == "False"
                ending, _ = host.exit()
        assert ending.clean, ending

        with Host(broker.url, state) as host, connect(broker.url) as console:
            host.await_link()
            with console.events(agent=NAME, schema="bench.job_done", from_start=True) as events:
                received = [events.receive(30) for _ in range(count)]
    assert [item for item in received if not isinstance(item, EventRecord)] == []
    assert [event.values["job"] for event in received] == list(range(count))


def test_exit_is_clean_when_the_broker_has_just_died(hub):
    with short_folder() as state, Host(hub.url, state) as host:
        host.await_link()
        hub.kill()
        host.ask("emit 100")
        ending, _ = host.exit()
    assert ending.clean, ending


def test_rapid_exits_are_clean_with_a_healthy_broker(broker):
    assert unclean_rounds(broker.url, seed=1) == []


def test_rapid_exits_are_clean_with_no_broker():
    with absent_broker() as url:
        assert unclean_rounds(url, seed=2) == []


def test_rapid_exits_are_clean_with_a_frozen_broker(broker):
    with broker.frozen():
        assert unclean_rounds(broker.url, seed=3) == []
