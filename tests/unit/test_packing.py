"""The limits on what is unpacked hold for every shape, whatever shortcuts the check takes."""

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from staysail._errors import ProtocolError
from staysail._protocol.packing import MAX_NESTING, pack, unpack

WRAPPERS = (lambda x: [x], lambda x: {"k": x}, lambda x: [{"a": 1}, x], lambda x: {"a": 1, "b": x})


def wrapped(value, wrappers):
    for wrap in wrappers:
        value = wrap(value)
    return msgpack.packb(value)


@given(
    st.lists(st.sampled_from(WRAPPERS), min_size=MAX_NESTING - 3, max_size=MAX_NESTING + 2),
    st.sampled_from([{}, [], {"a": 1}]),
)
def test_nesting_is_limited_exactly(wrappers, innermost):
    data = wrapped(innermost, wrappers)
    if len(wrappers) < MAX_NESTING:
        assert unpack(data) == msgpack.unpackb(data)
    else:
        with pytest.raises(ProtocolError, match="nested"):
            unpack(data)


@given(st.lists(st.sampled_from(WRAPPERS), max_size=8))
def test_a_binary_key_is_refused_at_any_depth(wrappers):
    with pytest.raises(ProtocolError, match="must be text"):
        unpack(wrapped({b"k": 1}, wrappers))


def test_a_lone_surrogate_is_escaped_and_leaves_nothing_behind():
    assert unpack(pack(["before", "caf\udce9"])) == ["before", "caf\\udce9"]
    assert unpack(pack("café")) == "café"
