"""``call`` and ``set``, on one agent and on many."""

import signal

from support.acme import Mode, Queue
from support.waiting import PATIENCE

PURGE = "acme.queue", "purge", "older_than=1.5"


def outcomes(command):
    return {each["agent"]: each["outcome"] for each in command.records}


def purged(queues):
    return {name: queue.purges for name, queue in queues.items() if queue.purges}


def add_one_that_refuses(site, name):
    """With two queues, it needs a key."""
    agent = site.agent(name)
    for key in "ab":
        agent.add(Queue(name=key))
    assert agent.flush(PATIENCE)


def test_calls_and_writes_arrive_typed(cli, queues):
    plain, scripted = cli("call", "w1", *PURGE), cli("call", "w2", *PURGE, "--json")
    write = cli("set", "w*", "acme.queue", "limit=7", "mode=fast", "--label", "site=ams", "--yes")
    assert plain.ends(0).out == "1\n"
    assert scripted.ends(0).records == [{"agent": "w2", "outcome": "done", "result": 1}]
    assert purged(queues) == {"w1": [1.5], "w2": [1.5]}
    write.ends(0, "2 done")
    written = [(queue.limit, queue.mode) for queue in queues.values()]
    assert written == [(7, Mode.FAST), (7, Mode.FAST), (100, Mode.SAFE)]


def test_bad_input_and_an_unconfirmed_glob_run_nothing(cli, queues):
    value = cli("set", "w1", "acme.queue", "mode=fast", "limit=many")
    method = cli("call", "w1", "acme.queue", "prge")
    stranger = cli("call", "db", *PURGE)
    unconfirmed = cli("call", "w*", *PURGE, stdin="y\n")
    rehearsed = cli("call", "w*", *PURGE, "--dry-run", "--yes", "--json")
    declined = cli("call", "w*", *PURGE, terminal=(24, 80))
    accepted = cli("call", "w[3]", *PURGE, terminal=(24, 80))
    value.ends(2, "limit: expected a whole number")
    method.ends(2, "did you mean purge?")
    stranger.ends(3, "not run: no agent is named db")
    unconfirmed.ends(2, "on 3 agents", "needs --yes")
    assert outcomes(rehearsed.ends(0)) == dict.fromkeys(queues, "not-run")
    declined.await_text("Go ahead?").type("\n").ends(1, "nothing was run")
    accepted.await_text("Go ahead?")
    assert (purged(queues), queues["w1"].mode) == ({}, Mode.SAFE)
    accepted.type("y\n").ends(0)
    assert purged(queues) == {"w3": [1.5]}


def test_failures_stop_a_rollout_at_the_limit(cli, site, queues):
    add_one_that_refuses(site, "w2b")
    command = cli("call", "w*", *PURGE, "--yes", "--max-failures", 1, "--json")
    command.ends(1, "with --key K=V", "2 done, 2 not run")
    codes = [each.get("error", {}).get("code") for each in command.records]
    assert codes == [None, None, "ambiguous-object", "skipped"]
    assert list(purged(queues)) == ["w1", "w2"]


def test_parallel_bounds_the_calls_in_flight_and_ctrl_c_accounts_for_each(cli, site, queues):
    add_one_that_refuses(site, "w0")
    command = cli(
        "call", "w*", "acme.queue", "block", "-y", "--parallel", 2, "--timeout", 60, "--json"
    )
    assert queues["w1"].entered.wait(PATIENCE), command.so_far
    assert queues["w2"].entered.wait(PATIENCE), command.so_far
    command.signal(signal.SIGINT).ends(4, "staysail.audit")
    assert outcomes(command) == {"w0": "not-run", "w1": "unknown", "w2": "unknown", "w3": "not-run"}
    assert not queues["w3"].entered.is_set()


def test_the_highest_exit_status_wins(cli, site, queues):
    with site.agent("w9") as gone:
        gone.add(Queue(name="inbox"))
        assert gone.flush(PATIENCE)
        cli("agents").ends(0, "w9")
    failed = cli("call", "w[19]", "acme.queue", "log_in", "password=x", "--yes", "--json")
    unknown = cli("call", "w[29]", "acme.queue", "block", "--yes", "--json", "--timeout", 60)
    assert outcomes(failed.ends(3)) == {"w1": "failed", "w9": "not-run"}
    assert queues["w2"].entered.wait(PATIENCE)
    assert outcomes(unknown.signal(signal.SIGTERM).ends(4)) == {"w2": "unknown", "w9": "not-run"}


def test_secrets_arrive_and_are_never_echoed(cli, queues):
    secret = "s3same"
    asked = cli("set", "w1", "acme.queue", "--ask", "token", terminal=(24, 80))
    piped = cli("set", "w2", "acme.queue", "--from-file", "token=-", stdin=f"{secret}\r\n")
    failing = cli("call", "w[3]", "acme.queue", "log_in", f"password={secret}", "--yes")
    slips = [
        cli("call", "w3", "acme.queue", f"password={secret}"),
        cli("set", "w3", f"token={secret}", "limit=1"),
        cli("set", "w3", "acme.queue", "token", secret),
    ]
    commands = [
        asked.await_text("token: ").type(f"{secret}\n").ends(0),
        piped.ends(0),
        failing.ends(1, "password=(hidden)", "failed: PermissionError"),
        *(slip.ends(2) for slip in slips),
        cli("events", "--from-start", "--schema", "*.audit", "--count", 4).ends(0, "log_in"),
    ]
    assert [queue.token for queue in queues.values()] == [secret, secret, "hunter2"]
    for command in commands:
        assert secret not in command.so_far
        assert "hunter2" not in command.so_far
