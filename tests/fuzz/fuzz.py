"""Coverage-guided fuzzing: ``make fuzz``, or ``python fuzz.py TARGET [libFuzzer flags]``.

A target passes if it raises nothing but what its reader documents. What it finds becomes a test in
``tests/unit/test_fuzz_findings.py``.
"""

import contextlib
import os
import shutil
import sys
import tempfile
from datetime import UTC, datetime, timedelta
from pathlib import Path
from uuid import UUID

import atheris

with atheris.instrument_imports(include=["staysail"]):
    import staysail
    from staysail._amqp import codec
    from staysail._errors import InvalidValueError, ProtocolError
    from staysail._journal import formats, ring
    from staysail._journal.holdings import Holdings
    from staysail._journal.store import Limits, Store
    from staysail._protocol import messages as m
    from staysail._protocol import predicate
    from staysail._protocol.packing import pack
    from staysail._protocol.sequencer import Sequencer, Source
    from staysail._runtime.builtin import Audit
    from staysail._schema.text import to_json

STREAM = "ab" * 8
ABOUT = m.Holding(STREAM, "w", 1, 3, 1, 5, 6, "cd" * 8, 2, durable=True)
VALUES = {"t": datetime.now(UTC), "d": timedelta(1), "u": UUID(int=1)}
VALUES["r"] = staysail.Ref("a.b", {"k": 1})
SEPARATOR = b"\n--\n"


def message(data):
    with contextlib.suppress(ProtocolError):
        codec.read_message(data, values=True)
    with contextlib.suppress(ProtocolError, InvalidValueError):
        decoded = m.decode(data)
        to_json(list(decoded))
        if isinstance(decoded, m.Query):
            predicate.compile_test(decoded.where)[0]({"n": 1, "s": "text", **VALUES})
        if isinstance(decoded, m.Batch | m.Heartbeat):
            sequencer, source = Sequencer(3, lambda _: None, 1), Source("w", STREAM, "u")
            if isinstance(decoded, m.Batch):
                sequencer.receive(decoded, source, len(data))
            for about in getattr(decoded, "streams", ()):
                sequencer.hear(about, source)
            for _ in range(4):
                sequencer.tick(2)


def message_seeds():
    row = m.Row("v", {"k": 1}, VALUES, {"g": "failed"})
    where = ["and", [">", ["n"], 0], ["not", ["~", ["s"], "[a-z]*"]]]
    for each in (
        m.Heartbeat("w", STREAM, 1.0, 2, 5.0, labels={"a": "b"}, streams=[ABOUT, ABOUT]),
        m.Batch("w", STREAM, ABOUT, 1, 2, events=[["a.b", 1, 2, VALUES]]),
        m.Update("w", STREAM, 1.0, "a.b", 1, [{"k": 1}], [row]),
        m.Schemas("w", STREAM, "1", [Audit.__staysail__.schema]),
        m.Query("c", "1", STREAM, "a.b", {"k": 1}, where),
        m.Call("c", "1", STREAM, 1.0, "a.b", "m", {}, VALUES),
    ):
        yield m.encode(each)
    yield codec.with_data(codec.head("/exchanges/x/k", "user"), b"body")
    yield codec.value_message(codec.Envelope("/queues/q", value={"a": [1, ("b",), None]}))


def _relabel(kind, data):
    """Give a first line of JSON a true checksum, which the fuzzer could never guess."""
    body, _, rest = data.partition(b"\n")
    if not body.startswith(b"{"):
        return data
    checksum = formats._label_checksum(kind, b"1", body)
    return b" ".join((b"staysail", kind, b"1", checksum, body)) + b"\n" + rest


def journal(data):
    run, about, segment, shared = [*data.split(SEPARATOR), b"", b"", b""][:4]
    folder = Path(ring.SHARED_MEMORY, "w")
    shutil.rmtree(folder, ignore_errors=True)
    (stream := folder / "1" / STREAM).mkdir(parents=True)
    (folder / "1/run").write_bytes(_relabel(b"run", run))
    (stream / "about").write_bytes(_relabel(b"about", about))
    (stream / "000000000001.seg").write_bytes(_relabel(b"segment", segment))
    label, _, records = _relabel(b"ring", shared).partition(b"\n")
    path = folder / f"{ring.ring_prefix(str(folder))}{STREAM}.ring"
    path.write_bytes((label + b"\n").ljust(ring.WORDS_AT, b"\0") + records)

    own = m.Holding("ef" * 8, "w", 1, 0, 0, 9)
    store = Store(str(folder), own, Limits(10**6, 10**6), lambda text: None)
    try:
        holdings = Holdings(own)
        holdings.add(store.recover())
        holdings.follow(store.last_stream)
        store.save(holdings.take_changes(), {})
        holdings.trim(store.trim())
        for each in (*holdings.unsent(), *holdings.heads()):
            m.decode(m.encode(m.Batch("w", STREAM, each, each.sent + 1, each.last + 1)))
        number = 1
        while found := store.read(STREAM, number):
            assert found.first >= number
            assert found.payloads
            number = found.first + len(found.payloads)
    finally:
        store.close()


def journal_seeds():
    memory = ring.Ring(4096, {"stream": STREAM, "folder": ""})
    for number in range(6):
        memory.append(pack(["a.b", 1, 2, {"n": number}]))
    records = b"".join(map(memory.copy, memory.collect(4096)))
    label = formats.write_label("x", m.as_map(ABOUT)).split(b" ", 4)[4]
    words = (6).to_bytes(8, sys.byteorder) * 2 + bytes(48)
    run = b'{"stream": "%s", "epoch": 1}' % STREAM.encode()
    segment = label + records[: len(records) // 2]
    yield SEPARATOR.join((run, label, segment, label + words + records))


def main():
    name = sys.argv.pop(1)
    with tempfile.TemporaryDirectory() as scratch:
        ring.SHARED_MEMORY = scratch
        os.mkdir(corpus := f"{scratch}/corpus")
        for number, seed in enumerate(globals()[f"{name}_seeds"]()):
            Path(corpus, str(number)).write_bytes(seed)
        flags_only = all(argument.startswith("-") for argument in sys.argv[1:])
        atheris.Setup(sys.argv + [corpus] * flags_only, globals()[name])
        atheris.Fuzz()


if __name__ == "__main__":
    main()
