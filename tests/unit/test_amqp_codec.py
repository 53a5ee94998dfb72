"""The codec agrees with the AMQP specification, and bad bytes raise nothing but ProtocolError."""

import contextlib
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from staysail._amqp import codec
from staysail._amqp.codec import Described, Envelope, Symbol, Ubyte, Ulong, decode, encode
from staysail._errors import ProtocolError

_SCALARS = (
    st.none()
    | st.booleans()
    | st.integers(-(2**63), 2**63 - 1)
    | st.text()
    | st.binary(max_size=300)
    | st.uuids()
)
_VALUES = st.recursive(
    _SCALARS, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=10
)
_MESSAGE = codec.with_data(codec.head("/queues/q", "ops"), b"body")


def section(code, value):
    return encode(Described(code, value))


@given(_VALUES)
def test_a_value_comes_back_as_it_went(value):
    data = encode(value)
    assert decode(data) == (value, len(data))


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (Ubyte(1), "5001"),
        (Ulong(2**64 - 1), "80ffffffffffffffff"),
        (Symbol("a"), "a30161"),
        ("é", "a102c3a9"),
        (b"x" * 256, "b000000100" + "78" * 256),
        (("a", "b"), "f00000000900000002a301610162"),
        (Described(0x70, [True]), "005370d0000000050000000141"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_values_are_written_as_specified(value, data):
    assert encode(value).hex() == data


@pytest.mark.parametrize(
    ("data", "value"),
    [
        ("43", 0),
        ("45", []),
        ("5601", True),
        ("54ff", -1),
        ("52ff", 255),
        ("c003024142", [True, False]),
        ("c10502a3016140", {"a": None}),
        ("e00602a301610162", ["a", "b"]),
    ],
)
def test_the_short_forms_that_others_write_are_read(data, value):
    assert decode(bytes.fromhex(data))[0] == value


@pytest.mark.parametrize(
    "data",
    ["", "a105", "01", "c1020140", "c103024540", "f000000005ffffffff40", "c00201a10161", "00" * 99],
)
def test_a_malformed_value_is_refused(data):
    with pytest.raises(ProtocolError):
        decode(bytes.fromhex(data))


def test_a_message_gives_its_address_sender_and_body():
    assert codec.read_message(_MESSAGE) == Envelope("/queues/q", "ops", b"body")


def test_a_body_in_several_sections_is_joined_and_other_sections_are_skipped():
    message = section(0x72, {"x": 1}) + section(0x75, b"a") + section(0x75, b"b")
    assert codec.read_message(message + section(0x78, {})) == Envelope(data=b"ab")


@pytest.mark.parametrize("number", ["1", b"1", 2**64 - 1, UUID(int=1)])
def test_every_kind_of_message_id_can_be_sent_back(number):
    request = Envelope("/bindings", value={"a": 1}, subject="POST", message_id=number)
    assert codec.read_message(codec.value_message(request), values=True) == request


@pytest.mark.parametrize(
    "message",
    [
        _MESSAGE[:-1],
        b"text",
        section(0x73, [None, b"nobody"]) + _MESSAGE,
        section(0x73, [None, "not binary"]),
        section(0x73, [None, b"\xff"]),
        b"\x00" + encode(Symbol("amqp:properties:list")) + encode([None, b"ops"]),
        section(0x75, b"") * 100_000,
    ],
    ids=["short", "text", "two senders", "text sender", "bad sender", "symbolic", "endless"],
)
def test_a_malformed_or_ambiguous_message_is_refused(message):
    with pytest.raises(ProtocolError):
        codec.read_message(message)


@given(st.integers(0, len(_MESSAGE)), st.binary(max_size=12), st.integers(0, 4))
def test_a_damaged_message_is_read_or_refused(at, noise, lost):
    with contextlib.suppress(ProtocolError):
        envelope = codec.read_message(_MESSAGE[:at] + noise + _MESSAGE[at + lost :], values=True)
        codec.value_message(Envelope(correlation_id=envelope.message_id))
