"""Predicates, and the codec beside stock proton."""

import contextlib
import random
import re
from uuid import UUID

import proton
import pytest
import trio

from staysail._amqp import sliced
from staysail.dialect import Message
from staysail_plugins.qmf2.patterns import Pattern
from staysail_plugins.qmf2.predicate import compile_test

VALUES = {"n": 5, "x": 2.0, "word": b"abc", "digits": "10", "none": None, "on": True}
BODY = [{"a": [None, True, -(2**63), 1.5, "é" * 200, b"\xff", UUID(int=1), {}, []]}]


@pytest.mark.parametrize(
    ("sign", "name", "literal", "holds"),
    [
        *(("eq", "n", "5", True), ("eq", "x", 2, True), ("eq", "word", "abc", True)),
        *(("ne", "n", 6, True), ("ne", "missing", 1, False), ("ne", "none", 1, False)),
        *(("gt", "n", 4, True), ("gt", "n", 4.0, False), ("gt", "n", "4", True)),
        *(("lt", "digits", 9, False), ("lt", "digits", "9", True), ("lt", "word", 1, False)),
        *(("le", "x", 2.0, True), ("ge", "x", 2.5, False), ("ge", "on", 0, False)),
        *(("re_match", "word", "a.c$", True), ("re_match", "word", "b", False)),
    ],
)
def test_comparisons_have_libqmf2s_meaning(sign, name, literal, holds):
    assert compile_test([sign, name, ["quote", literal]])(VALUES) is holds


def test_joints_take_any_number_of_terms():
    yes, no = ["exists", "n"], ["false"]
    holding = [[], ["true"], ["and"], ["or", no, yes], ["not", no, no]]
    failing = [["or"], ["and", yes, no], ["not", no, yes], ["exists", "none"]]
    assert [compile_test(tree)(VALUES) for tree in holding + failing] == [True] * 5 + [False] * 4
    with pytest.raises(ValueError, match="1024"):
        compile_test(["or", *[no] * 2000])


def test_regular_expressions_agree_with_pythons_and_do_not_backtrack():
    rng, compared = random.Random(1), 0
    parts = [*"aab.|()()*+?^$", "[ab]", "[^a]", r"\d", "{2}", "{1,2}", "(?:"]
    for _ in range(3000):
        source = "".join(rng.choices(parts, k=rng.randrange(8)))
        with contextlib.suppress(ValueError, re.error):
            ours, theirs, compared = Pattern(source), re.compile(source), compared + 1
            for text in ("", "a", "ab", "aab", "b1", "baab"):
                assert ours.matches(text) == bool(theirs.match(text)), (source, text)
    assert compared > 500
    assert not Pattern("(a+)+$").matches("a" * 200 + "b")
    for source in ("((a{999}){999}){999}", r"(a)\1", "(?=a)", "["):
        with pytest.raises(ValueError, match="regular expression"):
            Pattern(source)


async def test_proton_reads_what_we_write_and_we_read_what_it_writes():
    theirs = proton.Message()
    theirs.decode(await sliced.write(Message("key", BODY, {"h": 1}, "a/b", "42", 1.5), "ops"))
    fields = theirs.subject, theirs.properties, theirs.reply_to, theirs.correlation_id, theirs.ttl
    assert (*fields, theirs.user_id, theirs.body) == (
        "key",
        {"h": 1},
        "a/b",
        "42",
        1.5,
        b"ops",
        BODY,
    )
    array = proton.Array(proton.UNDESCRIBED, proton.Data.INT, 1, 2)
    body = {proton.symbol("s"): [array, proton.float32(0.5), proton.ushort(3), *BODY]}
    ours, fault = await sliced.read(bytes(proton.Message(body=body, subject="key").encode()))
    assert (fault, ours.subject, ours.body) == (None, "key", {"s": [[1, 2], 0.5, 3, *BODY]})


async def test_a_large_body_lets_other_tasks_run_and_is_whole():
    body, turns = [{"n": n, "word": "x"} for n in range(5000)], []

    async def count():
        while True:
            turns.append(await trio.lowlevel.checkpoint())

    async with trio.open_nursery() as nursery:
        nursery.start_soon(count)
        data = await sliced.write(Message(body=body), "")
        writing = len(turns)
        assert (await sliced.read(data))[0].body == body
        nursery.cancel_scope.cancel()
    assert writing >= 10 and len(turns) - writing >= 10


async def test_damaged_bytes_are_reported_and_never_raise():
    rng, sound = random.Random(2), await sliced.write(Message("key", BODY, {"h": 1}), "ops")
    faults = 0
    for _ in range(2000):
        at = rng.randrange(len(sound))
        message, fault = await sliced.read(
            sound[:at] + rng.randbytes(3) + sound[at + rng.randrange(4) :]
        )
        assert bool(message.error) == bool(fault)
        faults += bool(fault)
    assert faults > 200


def test_a_predicate_writes_out_a_large_value_once():
    class Member:
        written = 0

        def __repr__(self):
            Member.written += 1
            return "m"

    test = compile_test(["and", *[["eq", "big", ["quote", "[m]"]]] * 1000])
    assert (test({"big": [Member()]}), Member.written) == (True, 1)
    assert not test({"big": []})
