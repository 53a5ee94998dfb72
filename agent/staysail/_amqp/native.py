"""The functions of proton's C engine that we use, bound so that they keep the GIL.

Proton's own Python layer is left unimported, for three reasons:
- Each of its calls releases the GIL. Beside a busy host thread, getting it back costs a whole
  switch interval (5 ms), and one message takes dozens of calls.
- It registers an exit hook that frees handles which another thread may still use, which aborts
  the process.
- Its SASL support loads Cyrus plugins, whose start-up races with process exit.

None of these functions blocks or calls back into Python. Pointers are plain integers, and only
``engine`` handles them.
"""

import ctypes
import functools
from typing import Any

from cproton_ffi import ffi, lib


class Bytes(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("start", ctypes.c_char_p))


_TYPES: dict[str, Any] = {
    "-": None,
    "p": ctypes.c_void_p,
    "s": ctypes.c_char_p,
    "b": ctypes.c_bool,
    "i": ctypes.c_int,
    "u": ctypes.c_uint32,
    "q": ctypes.c_int64,
    "Q": ctypes.c_uint64,
    "z": ctypes.c_size_t,
    "Z": ctypes.c_ssize_t,
    "B": Bytes,
}


@functools.cache  # each is a new class, which is slow to make
def _prototype(arguments: str, result: str) -> Any:
    return ctypes.PYFUNCTYPE(_TYPES[result], *(_TYPES[code] for code in arguments))


def _bind(name: str, arguments: str, result: str) -> Any:
    address = int(ffi.cast("uintptr_t", ffi.addressof(lib, f"pn_{name}")))
    return _prototype(arguments, result)(address)


def text(raw: bytes | None) -> str:
    return (raw or b"").decode(errors="replace")


const: Any = lib

collector = _bind("collector", "", "p")
collector_free = _bind("collector_free", "p", "-")
collector_peek = _bind("collector_peek", "p", "p")
collector_pop = _bind("collector_pop", "p", "b")
collector_release = _bind("collector_release", "p", "-")
condition_get_description = _bind("condition_get_description", "p", "s")
condition_get_name = _bind("condition_get_name", "p", "s")
condition_set_description = _bind("condition_set_description", "ps", "i")
condition_set_name = _bind("condition_set_name", "ps", "i")
connection = _bind("connection", "", "p")
connection_close = _bind("connection_close", "p", "-")
connection_collect = _bind("connection_collect", "pp", "-")
connection_condition = _bind("connection_condition", "p", "p")
connection_open = _bind("connection_open", "p", "-")
connection_release = _bind("connection_release", "p", "-")
connection_remote_condition = _bind("connection_remote_condition", "p", "p")
connection_remote_hostname = _bind("connection_remote_hostname", "p", "s")
connection_set_container = _bind("connection_set_container", "ps", "-")
connection_set_hostname = _bind("connection_set_hostname", "ps", "-")
data_decode = _bind("data_decode", "psz", "Z")
decref = _bind("decref", "p", "i")
delivery = _bind("delivery", "pB", "p")
delivery_aborted = _bind("delivery_aborted", "p", "b")
delivery_partial = _bind("delivery_partial", "p", "b")
delivery_remote_state = _bind("delivery_remote_state", "p", "Q")
delivery_settle = _bind("delivery_settle", "p", "-")
delivery_settled = _bind("delivery_settled", "p", "b")
delivery_update = _bind("delivery_update", "pQ", "-")
event_context = _bind("event_context", "p", "p")
event_link = _bind("event_link", "p", "p")
event_type = _bind("event_type", "p", "i")
link_advance = _bind("link_advance", "p", "b")
link_close = _bind("link_close", "p", "-")
link_condition = _bind("link_condition", "p", "p")
link_credit = _bind("link_credit", "p", "i")
link_current = _bind("link_current", "p", "p")
link_drained = _bind("link_drained", "p", "i")
link_flow = _bind("link_flow", "pi", "-")
link_free = _bind("link_free", "p", "-")
link_is_sender = _bind("link_is_sender", "p", "b")
link_name = _bind("link_name", "p", "s")
link_open = _bind("link_open", "p", "-")
link_properties = _bind("link_properties", "p", "p")
link_queued = _bind("link_queued", "p", "i")
link_recv = _bind("link_recv", "ppz", "Z")
link_remote_condition = _bind("link_remote_condition", "p", "p")
link_remote_max_message_size = _bind("link_remote_max_message_size", "p", "Q")
link_remote_snd_settle_mode = _bind("link_remote_snd_settle_mode", "p", "i")
link_remote_source = _bind("link_remote_source", "p", "p")
link_remote_target = _bind("link_remote_target", "p", "p")
link_send = _bind("link_send", "psz", "Z")
link_session = _bind("link_session", "p", "p")
link_set_snd_settle_mode = _bind("link_set_snd_settle_mode", "pi", "-")
link_source = _bind("link_source", "p", "p")
link_target = _bind("link_target", "p", "p")
receiver = _bind("receiver", "ps", "p")
sender = _bind("sender", "ps", "p")
session = _bind("session", "p", "p")
session_close = _bind("session_close", "p", "-")
session_free = _bind("session_free", "p", "-")
session_open = _bind("session_open", "p", "-")
session_remote_condition = _bind("session_remote_condition", "p", "p")
terminus_copy = _bind("terminus_copy", "pp", "i")
terminus_filter = _bind("terminus_filter", "p", "p")
terminus_get_address = _bind("terminus_get_address", "p", "s")
terminus_get_type = _bind("terminus_get_type", "p", "i")
terminus_set_address = _bind("terminus_set_address", "ps", "i")
terminus_set_type = _bind("terminus_set_type", "pi", "i")
transport = _bind("transport", "", "p")
transport_bind = _bind("transport_bind", "pp", "i")
transport_condition = _bind("transport_condition", "p", "p")
transport_peek = _bind("transport_peek", "ppz", "Z")
transport_pop = _bind("transport_pop", "pz", "-")
transport_push = _bind("transport_push", "psz", "Z")
transport_set_idle_timeout = _bind("transport_set_idle_timeout", "pu", "-")
transport_set_max_frame = _bind("transport_set_max_frame", "pu", "-")
transport_tick = _bind("transport_tick", "pq", "q")
transport_unbind = _bind("transport_unbind", "p", "i")
