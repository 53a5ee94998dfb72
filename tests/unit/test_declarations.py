"""A bad declaration fails when its class is defined, and a bad value when it is assigned."""

import enum
import signal
import threading
from datetime import UTC, datetime, timedelta, timezone
from typing import Annotated, Any, ClassVar
from uuid import UUID

import pytest

import staysail
from support.acme import JobFailed, Mode, Queue


def define(body, base="Managed", options='schema="t.thing"'):
    lines = "\n".join(f"    {line}" for line in body.splitlines())
    names = {**vars(staysail), "Annotated": Annotated, "enum": enum, "__name__": __name__}
    exec(f"class Thing({base}, {options}):\n{lines}", names)
    return names["Thing"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("tags: set[str]", r"Thing\.tags: set\[str\] is not a type that can travel; use bool"),
        ("tags: list", r"Thing\.tags: say what the list holds, as in list\[str\]"),
        ("by: dict[int, str]", r"Thing\.by: a map's keys must be str"),
        ("x: int | str", r"Thing\.x: the only union that can travel is X \| None"),
        ("x: 'Nowhere'", r"Thing\.x: name 'Nowhere' is not defined; define or import it"),
        ("x = prop(default=1)", r"Thing\.x: it needs a type annotation"),
        ("_x: int = prop()", r"Thing\._x: names that begin with an underscore stay private"),
        ("x: int = 'one'", r"Thing\.x: the default does not fit: expected int, got str"),
        ("x: list[int] = []", r"Thing\.x: a mutable default .*default_factory"),
        ("x: float = key()", r"Thing\.x: a key cannot be float"),
        ("n: int = counter()", r"Thing\.n: write `n: staysail.Counter = staysail.counter\(\)`"),
        ("n: Counter", r"Thing\.n: write `n: staysail.Counter"),
        ("h: Histogram = histogram(buckets=[2, 1])", r"Thing\.h: buckets= .* rising order"),
        ("x: Annotated[str, arg(secret=True)]", r"Thing\.x: describe a field as"),
        ("x: enum.Flag('F', 'A B')", r"Thing\.x: flags cannot travel"),
        ("@method\ndef m(self, a): ...", r"Thing\.m: argument 'a': it needs a type annotation"),
        ("@method\ndef m(self): ...", r"Thing\.m: annotate what it returns"),
        ("@method\ndef m(self, *a: int) -> None: ...", r"argument 'a': .* passed by name"),
        ("@method\ndef m(self, a: str = prop(secret=True)) -> None: ...", r"Annotated\[str"),
        ("@method\ndef m(self) -> int: yield 1", r"Thing\.m: it cannot be a generator"),
        ("@gauge\ndef g(self, a: int) -> int: ...", r"Thing\.g: a gauge takes only self"),
        ("@property\n@gauge\ndef g(self) -> int: ...", r"Thing\.g: remove @property"),
        ("@gauge\n@property\ndef g(self) -> int: ...", r"Thing\.g: @gauge goes on a plain"),
    ],
)
def test_a_bad_member_is_named_with_its_fix(body, message):
    with pytest.raises(staysail.SchemaError, match=message):
        define(body)


@pytest.mark.parametrize(
    ("body", "base", "options", "message"),
    [
        ("pass", "Managed", "", "name its schema"),
        ("pass", "Managed", 'schema="a b"', "must be words of letters"),
        ("pass", "Event", 'schema="a.b", severity="fatal"', "not one of debug, info"),
        ("n: Counter = counter()", "Event", 'schema="a.b"', r"Thing\.n: an event holds plain"),
        ("n: int = prop(writable=True)", "Event", 'schema="a.b"', "remove writable=True"),
    ],
)
def test_a_bad_class_is_named_with_its_fix(body, base, options, message):
    with pytest.raises(staysail.SchemaError, match=message):
        define(body, base, options)


def test_units_and_docstrings_reach_the_schema():
    schema = Queue.__staysail__.schema
    fields = {field.name: field for field in schema.fields}
    assert (schema.name, schema.doc) == ("acme.queue", "A queue of jobs.")
    assert (fields["handled"].unit, fields["depth"].doc) == ("jobs", "Jobs that are waiting.")
    assert str(fields["owner"].type) == "optional[str]"
    assert schema.methods[0].doc == "Drop old jobs."


def test_postponed_annotations_see_local_names_and_the_class_itself():
    class Colour(enum.Enum):
        RED = 1

    class Node(staysail.Managed, schema="t.node"):
        limit: ClassVar[int] = 3
        _cache: "NotDefinedAnywhere"  # noqa: F821
        colour: "Colour" = Colour.RED
        parent: "Node | None" = None

    assert [str(field.type) for field in Node.__staysail__.schema.fields] == [
        "enum[RED]",
        "optional[ref[t.node]]",
    ]


def test_members_are_inherited_and_a_base_cannot_be_made():
    class Base(staysail.Managed, schema=None):
        hits: staysail.Counter = staysail.counter()

    class Leaf(Base, schema="t.leaf"):
        size: int = 0

    one, other = Leaf(), Leaf(size=2)
    one.hits.inc(3)
    assert (one.hits.value, other.hits.value, other.size) == (3, 0, 2)
    with pytest.raises(staysail.SchemaError, match="no schema name"):
        Base()


def test_a_class_built_at_run_time_equals_the_one_written_out():
    @staysail.method
    def double(self, n: int) -> int:
        return 2 * n

    built = staysail.make_class(
        staysail.Managed,
        "t.thing",
        fields={"name": (str, staysail.key()), "size": int},
        functions={"double": double},
    )
    written = define("name: str = key()\nsize: int\n@method\ndef double(self, n: int) -> int: ...")
    assert built.__staysail__.schema == written.__staysail__.schema
    assert built(name="a", size=1).double(4) == 8
    with pytest.raises(staysail.SchemaError, match="'no good' must be an identifier"):
        staysail.make_class(staysail.Event, "t.e", fields={"no good": int})


@pytest.mark.parametrize(
    ("annotation", "value", "message"),
    [
        (int, True, "expected int, got bool"),
        (int, 2**64, "does not fit in 64 bits"),
        (float, "1", "expected float, got str"),
        (str, None, "expected str, got None"),
        (list[str], "abc", "expected a list, got str"),
        (dict[str, int], {1: 1}, "str as a map's key"),
        (Mode, "FAST", "expected Mode, got str"),
        (UUID, "0" * 32, "expected UUID"),
        (timedelta, timedelta.max, "longer than"),
        (datetime, datetime.min.replace(tzinfo=timezone(timedelta(hours=1))), "out of range"),
        (Any, {1, 2}, "a set cannot be sent"),
        (Any, eval("[" * 17 + "]" * 17), "nested more than 16 deep"),
    ],
)
def test_a_value_that_does_not_fit_is_refused(annotation, value, message):
    cls = staysail.make_class(staysail.Managed, "t.box", fields={"it": annotation})
    with pytest.raises(staysail.InvalidValueError, match=f"Box.it: .*{message}"):
        cls(it=value)


def test_a_refused_assignment_changes_nothing():
    queue = Queue(name="inbox")
    with pytest.raises(staysail.InvalidValueError):
        queue.limit = "many"
    with pytest.raises(AttributeError, match="is a key"):
        queue.name = "other"
    with pytest.raises(AttributeError, match=r"inc\(\)"):
        queue.handled = 5
    with pytest.raises(staysail.InvalidValueError, match="only grows"):
        queue.handled.inc(-1)
    assert (queue.name, queue.limit, queue.handled.value) == ("inbox", 100, 0)


def test_constructors_name_what_is_missing_or_unknown():
    with pytest.raises(staysail.InvalidValueError, match=r"JobFailed\(\) needs job="):
        JobFailed()
    with pytest.raises(staysail.InvalidValueError, match="takes no 'nmae'; it takes name, limit"):
        Queue(nmae="inbox")


def test_a_secret_is_in_no_repr():
    class Login(staysail.Event, schema="t.login"):
        at: datetime
        password: str = staysail.prop(secret=True)

    assert "hunter2" not in repr(Queue(name="inbox", token="hunter2"))
    assert "hunter2" not in repr(Login(at=datetime.now(UTC), password="hunter2"))


def test_a_histogram_counts_by_inclusive_upper_bound_and_times_a_failing_block():
    box = define("h: Histogram = histogram(buckets=[100, 200])")()
    for value in (100, 100.5, 1000):
        box.h.observe(value)
    with pytest.raises(KeyError), box.h.time():
        raise KeyError
    assert box.h.buckets == {100: 2, 200: 1, float("inf"): 1}
    assert box.h.count == 4
    assert box.h.sum > 1200.5


def test_a_counter_is_exact_under_threads_and_signal_handlers(busy_switching):
    queue, from_handler = Queue(name="inbox"), []

    def count():
        for _ in range(50_000):
            queue.handled.inc()

    def handler(*_):
        queue.handled.inc()
        from_handler.append(1)

    threads = [threading.Thread(target=count) for _ in range(7)]
    before = signal.signal(signal.SIGVTALRM, handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.001, 0.001)
    try:
        for thread in threads:
            thread.start()
        count()
        for thread in threads:
            thread.join()
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)
    assert queue.handled.value == 400_000 + len(from_handler)
