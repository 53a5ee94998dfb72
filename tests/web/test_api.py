"""The JSON API, and the guards that every request passes."""

import contextlib
import json

import pytest

from staysail._web.guard import MAX_BODY_BYTES
from staysail._web.live import MAX_STREAMS
from support.acme import JobFailed, Mode, Queue, Tick
from support.waiting import eventually
from support.web import BEARER, TOKEN, Stand

QUEUE = {"agent": "w/1@a", "schema": "acme.queue"}
PURGE = QUEUE | {"key": {"name": "inbox"}, "method": "purge", "arguments": {"older_than": 2}}


@pytest.fixture(scope="module")
def stand():
    with Stand() as made:
        (made.folder / "token").write_bytes(b"\xef\xbb\xbf" + TOKEN.encode() + b"\r\n")
        token = "--token-file", made.folder / "token"
        made.locked = made.web(*token, "--allow-actions", "--allow-host", "Console.example")
        made.plain = made.web(history="plain")
        made.worker = made.agent(QUEUE["agent"], labels={"site": "ams"})
        made.queue = made.worker.add(Queue(name="inbox", jobs=5, token="hunter2"))
        made.callback(made.queue.release.set)
        made.worker.add(Queue(name="spare"))
        made.agent("other").add(Queue(name="inbox"))
        for web in made.locked, made.plain:
            web.await_items("objects", 3, schema="acme.queue")
        yield made


def sign_in(web, **query):
    return web.ask("/login", f"token={TOKEN}", {"Origin": web.url}, **query)


def test_by_default_anybody_on_loopback_reads_and_nobody_acts(stand):
    web = stand.plain
    assert web.url.startswith("http://127.0.0.1:")
    assert "staysail_" in web.ask("/metrics", headers={}).text
    assert web.ask("/", headers={}).status == 200
    refusal = web.ask("/api/v1/call", PURGE)
    assert (refusal.status, refusal.json["error"]["code"]) == (403, "read-only")
    assert web.ask("/actions", "", {"Origin": web.url}, **QUEUE, method="block").status == 403


@pytest.mark.parametrize("path", ["/api/v1/agents", "/metrics", "/live", "/", "/static/../events"])
def test_with_a_token_nothing_is_shown_without_it(stand, path):
    forged = {"Cookie": f"staysail-{stand.locked.url.rpartition(':')[2]}=99999999999.{'0' * 64}"}
    for headers in {}, {"Authorization": f"Bearer {TOKEN[:-1]}é"}, forged:
        answer = stand.locked.ask(path, headers=headers, token=TOKEN)
        assert answer.status in (303, 401, 404)
        assert "w/1@a" not in answer.text
        assert "events in" not in answer.text
        assert TOKEN not in answer.text + str(answer.headers)


def test_a_session_is_no_use_to_another_origin(stand):
    web = stand.locked
    assert web.ask("/login", "token=wrong", {}).status == 403
    cookie = sign_in(web).headers["set-cookie"]
    assert ("HttpOnly" in cookie, "SameSite=lax" in cookie, TOKEN in cookie) == (True, True, False)
    session = {"Cookie": cookie.partition(";")[0]}
    assert web.ask("/", headers=session).status == 200
    before = len(stand.queue.purges)
    for origin in {}, *({"Origin": x} for x in ("null", "http://127.0.0.1:1", "http://[")):
        assert web.ask("/api/v1/call", PURGE, session | origin).status == 403
    assert web.ask("/api/v1/call", PURGE, session | {"Origin": web.url}).status == 200
    assert len(stand.queue.purges) == before + 1


def test_signing_in_leads_only_to_our_own_pages(stand):
    for wanted in "//a.example", "/\\a.example", "http://a.example", "/\t/a.example":
        assert sign_in(stand.locked, next=wanted).headers["location"] == "/"
    assert sign_in(stand.locked, next="/events?q=1").headers["location"] == "/events?q=1"


def test_only_known_host_names_are_answered(stand):
    for host in "localhost:1", "[::1]", "console.EXAMPLE:443":
        assert stand.locked.ask("/", headers=BEARER | {"Host": host}).status == 200
    for host in "other.example", "127.0.0.1.other.example", "localhost@other.example":
        answer = stand.plain.ask("/", headers={"Host": host})
        assert (answer.status, "events in" in answer.text) == (421, False)


def test_every_answer_has_the_content_security_policy(stand):
    for path in "/", "/nowhere", "/api/v1/status", "/static/live.js":
        for headers in BEARER, {}:
            policy = stand.locked.ask(path, headers=headers).headers["content-security-policy"]
            assert policy.startswith("default-src 'none'")
            assert "unsafe" not in policy


def test_bodies_and_streams_are_bounded(stand):
    web = stand.locked
    assert web.ask("/api/v1/call", " " * (MAX_BODY_BYTES + 1)).status == 413

    def listen(stack):
        connection = stack.enter_context(contextlib.closing(web.connect()))
        connection.request("GET", "/live", headers=BEARER)
        return stack.enter_context(connection.getresponse()).status

    with contextlib.ExitStack() as stack:
        assert [listen(stack) for _ in range(MAX_STREAMS + 1)] == [200] * MAX_STREAMS + [503]
    with contextlib.ExitStack() as stack:
        eventually(lambda: listen(stack) == 200)


def test_the_fleet_can_be_read(stand):
    web = stand.plain
    stand.worker.emit(Tick(n=1))
    stand.worker.emit(JobFailed(job="7.0"))
    stand.worker.raise_finding("stuck", "nothing moves")
    assert web.ask("/api/v1/status").json["connected"]
    (agent,) = web.items("agents", q="site=ams", state="alive")
    assert (agent["name"], agent["labels"]) == ("w/1@a", {"site": "ams"})
    assert web.await_items("findings")[0]["summary"] == "nothing moves"
    (schema,) = [each for each in web.items("schemas") if each["name"] == "acme.queue"]
    assert schema["fields"][1]["unit"] == "jobs"
    page = web.ask("/api/v1/objects", **QUEUE, sort="-depth", limit=1)
    assert (page.json["total"], page.json["items"][0]["values"]["depth"]) == (2, 5)
    assert "hunter2" not in page.text
    (event,) = web.await_items("events", schema="acme.*", severity="error", start="1h")
    assert event["values"] == {"job": "7.0"}
    depth = QUEUE | {"key": json.dumps({"name": "inbox"}), "field": "depth", "points": 1}
    eventually(lambda: web.ask("/api/v1/series", **depth).json["lines"]["mean"] == [5])


@pytest.mark.parametrize("what", ["findings", "schemas"])
def test_a_misspelt_agent_is_not_one_with_nothing_to_report(stand, what):
    assert stand.plain.ask(f"/api/v1/{what}", agent="other").status == 200
    assert stand.plain.ask(f"/api/v1/{what}", agent="ohter").status == 404


def test_a_misspelt_filter_is_not_one_that_everything_matches(stand):
    answer = stand.plain.ask("/api/v1/agents", status="lost")
    assert answer.status == 400
    assert "no parameter status; there are: q, state," in answer.json["error"]["message"]


def test_a_gap_is_shown_whatever_the_filter(stand):
    agent = stand.agent("lossy", ring_bytes=65536)
    assert not agent.emit(JobFailed(job="x" * 60_000))
    agent.emit(Tick(n=1))
    (gap,) = stand.plain.await_items("events", agent="lossy", schema="acme.job_failed")
    assert gap["gap"]["count"] == 1
    assert "1 event missing" in stand.plain.ask("/events", agent="lossy", severity="critical").text


def test_outcomes_differ_and_the_audit_names_the_web(stand):
    web = stand.locked

    def call(**changes):
        answer = web.ask("/api/v1/call", PURGE | changes)
        return answer.status, answer.json["outcome"]

    assert call() == (200, "done")
    assert call(key={"name": "none"}) == (409, "not-run")
    assert call(agent="nobody") == (404, "not-run")
    assert call(arguments={"older_than": "soon"}) == (400, "not-run")
    assert call(method="log_in", arguments={"password": "x"}) == (422, "failed")
    # On a slow machine the deadline can pass before the method begins.
    eventually(lambda: call(method="block", arguments={}, timeout=0.2) == (504, "unknown"))
    write = QUEUE | {"key": {"name": "inbox"}, "values": {"mode": "fast"}}
    assert web.ask("/api/v1/set", write).json["outcome"] == "done"
    assert stand.queue.mode is Mode.FAST
    audits = web.await_items("events", 4, agent=QUEUE["agent"], schema="staysail.audit")
    assert {each["values"]["via"] for each in audits} == {"web"}


@pytest.mark.parametrize("prefix", ["", "/api/v1"])
def test_bad_input_is_named(stand, prefix):
    queue = {"schema": "acme.queue"}
    for path, query, named in (
        ("/events", {"start": "yesterday"}, "start must be a time"),
        ("/events", {"end": "9" * 400 + "d"}, "end must be a time"),
        ("/events", {"severity": "loud"}, "not a severity"),
        ("/events", {"before": "x"}, ""),
        ("/objects", queue | {"limit" if prefix else "page": "²"}, "must be a whole number"),
        ("/objects", queue | {"key": "[" * 5000}, "a key must be a JSON object"),
        ("/objects", queue | {"key": '{"name": 1}'}, "expected str"),
        ("/objects", queue | {"sort": "colour"}, "cannot sort"),
    ):
        answer = stand.plain.ask(prefix + path, **query)
        assert (answer.status, named in answer.text) == (400, True), answer.text
    for body in "[", "[]", PURGE | {"timeout": "1"}, PURGE | {"method": ""}, PURGE | {"x": 1}:
        assert stand.locked.ask("/api/v1/call", body).status == 400
