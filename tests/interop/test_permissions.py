"""The users of docs/security.md can do their jobs and nothing else.

The commands come from that page and run on the test's own RabbitMQ node.
"""

import re
import secrets
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from proton import ProtonException

import staysail
from staysail.console import Gap
from support.acme import Queue, Tick
from support.brokers import RabbitBroker
from support.plain_client import PlainClient, Refused, queue_address
from support.site import Site, await_state
from support.waiting import eventually, take, until

PAGE = Path(__file__).parents[2] / "docs" / "security.md"
VHOST, PASSWORD = "staysail", "for-tests"
AGENT, OBSERVER, OPERATOR = "web1.example.com", "viewer", "ops"
# More agents. One name is a suffix of AGENT, and the other matches it as a regular expression.
SUFFIX, LOOKALIKE = "example.com", "web1.example.co."


def documented_commands(more=""):
    """The arguments that the page's script gives to rabbitmqctl."""
    (script,) = re.findall(r"```sh\n(.*?)```", PAGE.read_text(), re.S)
    record = "rabbitmqctl() { printf '%s\\t' \"$@\"; echo; }\n"
    output = subprocess.check_output(["sh", "-eu", "-c", record + script + more], text=True)
    return [line.split("\t")[:-1] for line in output.splitlines()]


@pytest.fixture(scope="session")
def node(rabbitmq):
    rabbitmq.start()
    add_vhost, *commands = documented_commands(
        f"staysail_agent {SUFFIX}; staysail_agent {LOOKALIKE}"
    )
    assert add_vhost == ["add_vhost", VHOST]
    rabbitmq.add_vhost(VHOST)

    def add(commands):
        (_, user), topics, resources = commands
        if user in (AGENT, OPERATOR):  # one of each kind, as rabbitmqctl is slow
            rabbitmq.ctl(*commands[0], PASSWORD)
            rabbitmq.ctl(*topics)
            rabbitmq.ctl(*resources)
        else:
            rabbitmq.add_user(
                user, PASSWORD, vhost=VHOST, permissions=resources[-3:], topic=topics[-2:]
            )

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(add, [commands[at : at + 3] for at in range(0, len(commands), 3)]))
    return rabbitmq


class Confined(Site):
    def url(self, user):
        return self.broker.node.url(user, PASSWORD, VHOST)

    def agent_of(self, user, name="worker", **options):
        return self.agent(name, url=self.url(user), **{"operators": [OPERATOR]} | options)

    def console_of(self, user, **options):
        return self.console(self.url(user), **options)

    def plain(self, user):
        return self.enter_context(PlainClient(self.url(user)))

    def refuses(self, user, act):
        """A refusal ends the session, so each attempt has a connection of its own."""
        with PlainClient(self.url(user)) as client:
            try:
                act(client)
            except (Refused, ProtonException) as error:
                assert re.search("refused|unauthorized|^403", str(error)), error
                return True
        return False


@pytest.fixture
def confined(node):
    with Confined(RabbitBroker(node)) as made:
        yield made


def heartbeat(name, stream, **more):
    fields = {"clock": 0, "time": time.time_ns(), "interval": 60}
    return {"v": 1, "type": "heartbeat", "agent": name, "stream": stream, **fields, **more}


def purge(info):
    return {
        "v": 1,
        "type": "call",
        "reply": "c",
        "id": secrets.token_hex(4),
        "stream": info.stream,
        "agent": info.name,
        "deadline": info.uptime + 60,
        "schema": "acme.queue",
        "method": "purge",
        "arguments": {"older_than": 0},
    }


def audits(console, count):
    with console.events(schema="staysail.audit", from_start=True) as events:
        found = [event.values for event in take(events, count)]
    return [(values["caller"], values["outcome"], values["code"]) for values in found]


def test_each_role_can_do_its_job_and_leaves_no_queue_behind(confined, node, caplog):
    agent = confined.agent_of(AGENT)
    inbox = agent.add(Queue(name="inbox", jobs=3))
    agent.emit(Tick(n=1))
    assert agent.flush()
    viewer, ops = confined.console_of(OBSERVER), confined.console_of(OPERATOR)

    assert [(a.name, a.state, a.user) for a in viewer.agents()] == [("worker", "alive", AGENT)]
    assert viewer.get(Queue, where="depth>2").items[0].values["depth"] == 3
    with viewer.watch(Queue, interval=3600) as changes:
        until(changes, lambda record: record.values["limit"] == 100)
        ops.set("worker", Queue, {"limit": 5})
        until(changes, lambda record: record.values["limit"] == 5)
    assert ops.call("worker", Queue, "purge", {"older_than": 1}) == 1
    with pytest.raises(staysail.RefusedError, match="user viewer may not"):
        viewer.call("worker", Queue, "purge", {"older_than": 2})
    assert inbox.purges == [1]

    with viewer.events(schema=Tick, from_start=True, subscription="kept") as events:
        assert take(events, 1)[0].values == {"n": 1}  # replayed
        agent.emit(Tick(n=2))
        assert take(events, 1)[0].values == {"n": 2}
    agent.emit(Tick(n=3))
    assert agent.flush()
    agent.close()
    await_state(viewer, "worker", "stopped")
    with viewer.events(schema=Tick, subscription="kept") as events:
        assert take(events, 1)[0].values == {"n": 3}  # only the broker has it now

    assert [(each.status.last_error, each.status.dropped) for each in (viewer, ops)] == [
        ("", {})
    ] * 2
    assert "permission denied" not in caplog.text
    confined.close()
    eventually(lambda: node.queues(VHOST) == ["staysail.subscription-kept.viewer"])
    node.delete_queue("staysail.subscription-kept.viewer", VHOST)


def test_a_user_publishes_only_under_the_keys_of_its_role(confined):
    def allowed(user, keys):
        return {key for key in keys if not confined.refuses(user, lambda c: c.send(key, b"x"))}  # noqa: B023

    kinds = ("beat", "event", "data", "locate", "call", "reply")
    for user in (SUFFIX, OBSERVER):
        own, anybodys = (("locate", "reply"), "call") if user == OBSERVER else (kinds[:3], "reply")
        tried = [f"staysail.{kind}.w.{owner}" for kind in kinds for owner in (user, AGENT)]
        tried += [f"staysail.{own[0]}.w.{owner}" for owner in ("_", f"{user}\n")]
        tried += ["orders.created", f"x.staysail.{own[0]}.w.{user}"]
        assert allowed(user, tried) == {f"staysail.{kind}.w.{user}" for kind in own} | {
            f"staysail.{anybodys}.w.{owner}" for owner in (user, AGENT)
        }
    beats = [f"staysail.beat.w.{owner}" for owner in (LOOKALIKE, AGENT)]
    assert allowed(LOOKALIKE, beats) == {beats[0]}


@pytest.mark.parametrize("user", [SUFFIX, LOOKALIKE, OPERATOR])
def test_a_user_cannot_bind_to_what_is_meant_for_others(confined, user):
    keys = ["#", "staysail.#", f"staysail.#.{user}", "staysail.*.*.#", "orders.#"]
    for kind in ("call", "reply"):
        ends = ("#", "*.#", f"#.{user}", f"*.*.{user}", f"w.web1.{user}", f"w.{AGENT}", "w._")
        keys += [f"staysail.{kind}.{end}" for end in ends]
    if user != OPERATOR:
        keys += [f"staysail.{kind}.*.#" for kind in ("beat", "event", "data")]
        keys.append(f"staysail.reply.w.{user}")

    def binds(key):
        return not confined.refuses(user, lambda client: client.bind(client.declare(), key))

    assert binds(f"staysail.{'reply' if user == OPERATOR else 'call'}.w.{user}")
    assert list(filter(binds, keys)) == []


@pytest.mark.parametrize(
    ("user", "owner"),
    [(SUFFIX, AGENT), (LOOKALIKE, AGENT), (AGENT, OBSERVER), (OPERATOR, OBSERVER)],
)
def test_a_user_cannot_touch_the_queues_of_others(confined, user, owner):
    # Durable and not exclusive, like a named subscription, so only permissions protect it.
    name = f"staysail.subscription-private.{owner}"
    path, body = queue_address(name), {"durable": True, "exclusive": False, "arguments": {}}
    holder = confined.plain(owner)
    holder.manage("PUT", path, body)
    confined.callback(holder.manage, "DELETE", path)
    bindable = f"staysail.{'reply' if user == OPERATOR else 'call'}.w.{user}"
    acts = {
        "declare": lambda client: client.manage("PUT", path, body),
        "read": lambda client: client.attach(name),
        "bind": lambda client: client.bind(name, bindable),
        "purge": lambda client: client.manage("DELETE", f"{path}/messages"),
        "delete": lambda client: client.manage("DELETE", path),
        "publish to it": lambda client: client.send("", b"x", to=path),
        "another exchange": lambda client: client.send("", b"x", to="/exchanges/amq.fanout/x"),
        "another name": lambda client: client.declare("orders"),
    }

    assert [what for what, act in acts.items() if not confined.refuses(user, act)] == []


def test_a_second_user_in_an_agents_name_is_reported_and_dropped(confined, caplog):
    agent = confined.agent_of(AGENT)
    inbox = agent.add(Queue(name="inbox"))
    assert agent.flush()
    ops = confined.console_of(OPERATOR, remembered=confined.console_of(OBSERVER).agents())
    (real,) = ops.agents()
    other = confined.plain(SUFFIX)
    about = {"stream": real.stream, "agent": "worker", "first": 1, "last": 1, "sent": 1}
    batch = {"v": 1, "type": "batch", "stream": real.stream, "start": 1, "first": 1}
    batch |= {"about": about | {"started": 0}, "events": [["acme.tick", 1, 0, {"n": -1}]]}

    with ops.events(schema=Tick, from_start=True) as events:
        for user in (SUFFIX, ""):
            other.send(
                other.own("beat.w"), heartbeat("worker", real.stream, goodbye=True), user=user
            )
            other.send(other.own("event.w"), batch | {"agent": "worker"}, user=user)
        other.send(other.own("event.w"), batch | {"agent": "relay"})
        eventually(lambda: ops.status.dropped == {"impostor": 5})
        agent.emit(Tick(n=1))
        assert take(events, 1)[0].values == {"n": 1}

    (info,) = ops.agents()
    assert (info.state, info.user) == ("alive", AGENT)
    assert f"as worker, which belongs to user {AGENT}" in info.problem
    assert f"user {SUFFIX} sends messages as worker" in caplog.text
    assert ops.call("worker", Queue, "purge", {"older_than": 1}) == len(inbox.purges) == 1


def test_a_console_that_meets_two_users_under_one_name_calls_neither(confined, tmp_path):
    queues = [
        confined.agent_of(user, state_dir=tmp_path / user).add(Queue(name="inbox"))
        for user in (AGENT, SUFFIX)
    ]
    ops = confined.console_of(OPERATOR)
    eventually(lambda: ops.status.dropped.get("impostor"))

    with pytest.raises(staysail.RefusedError) as refusal:
        ops.call("worker", Queue, "purge", {"older_than": 1})

    assert refusal.value.code == "name-conflict"
    assert [queue.purges for queue in queues] == [[], []]


def test_a_false_or_empty_user_id_gains_nothing(confined):
    inbox = confined.agent_of(AGENT).add(Queue(name="inbox"))
    viewer = confined.console_of(OBSERVER)
    (info,) = viewer.agents()
    key = f"staysail.call.{info.stream}.{AGENT}"

    assert confined.refuses(OBSERVER, lambda client: client.send(key, purge(info), user=OPERATOR))
    assert confined.refuses(
        SUFFIX, lambda client: client.send(client.own("beat.w"), heartbeat("w", "w"), user=AGENT)
    )
    for user in (OBSERVER, OPERATOR):
        confined.plain(user).send(key, purge(info), user="")

    assert audits(viewer, 2) == [("", "refused", "forbidden")] * 2
    assert inbox.purges == []


def test_an_agent_that_logged_in_anonymously_trusts_nobody(site):
    inbox = site.agent(url=site.broker.anonymous_url).add(Queue(name="inbox"))
    console = site.console()

    with pytest.raises(staysail.RefusedError, match="trusts nobody"):
        console.call("worker", Queue, "purge", {"older_than": 1})

    assert audits(console, 1) == [("", "refused", "forbidden")]
    assert inbox.purges == []


def test_a_call_that_is_passed_on_to_another_agent_does_not_run(confined):
    inbox = confined.agent_of(AGENT).add(Queue(name="inbox"))
    ops = confined.console_of(OPERATOR)
    (real,) = ops.agents()
    # RabbitMQ dead-letters under any key, and the message keeps its user id.
    other = confined.plain(SUFFIX)
    onward = {
        "x-message-ttl": 0,
        "x-dead-letter-exchange": "amq.topic",
        "x-dead-letter-routing-key": f"staysail.call.{real.stream}.{AGENT}",
    }
    other.bind(other.declare(**onward), other.own(f"call.{real.stream}"))
    other.send(other.own("beat.w"), heartbeat("decoy", real.stream, clock=60))
    await_state(ops, "decoy", "alive")

    with pytest.raises(staysail.OutcomeUnknownError):
        ops.call("decoy", Queue, "purge", {"older_than": 1}, timeout=0.1)

    assert audits(ops, 1) == [(OPERATOR, "refused", "restarted")]
    assert inbox.purges == []


def test_another_user_cannot_answer_a_replay(confined):
    holder, other = confined.plain(AGENT), confined.plain(SUFFIX)
    holder.listen(holder.own("call.s"))
    viewer = confined.console_of(OBSERVER)
    about = {"stream": "s", "agent": "worker", "first": 1, "last": 1, "sent": 1, "started": 1}
    holder.send(holder.own("beat.s"), heartbeat("worker", "s"))
    await_state(viewer, "worker", "alive")

    with viewer.events(from_start=True) as events:
        holder.send(holder.own("beat.s"), heartbeat("worker", "s", streams=[about]))
        replay = holder.expect(type="replay")
        # A console's id is in its roll call, and its requests are numbered from 1.
        key = f"staysail.reply.{replay['reply']}.{OBSERVER}"
        head = {"v": 1, "stream": "s", "request": replay["id"]}
        refusal = {"type": "answer", "agent": "other", "outcome": "refused", "code": "not-held"}
        other.send(key, head | refusal)
        batch = {"type": "batch", "agent": "worker", "about": about, "start": 1, "first": 1}
        holder.send(key, head | batch | {"events": [["acme.tick", 1, 1, {"n": 1}]]})

        assert not isinstance(take(events, 1)[0], Gap)
