"""SASL PLAIN, ANONYMOUS and EXTERNAL, spoken before proton sees the stream.

Reads are exact, so no byte of the AMQP connection that follows is taken from the stream.
"""

import struct
from typing import Any

import trio

from .._errors import LinkError, ProtocolError
from .codec import Described, Symbol, Ubyte, decode, encode
from .url import Secret

_HEADER = b"AMQP\x03\x01\x00\x00"
_MECHANISMS, _INIT, _OUTCOME = 0x40, 0x41, 0x44
_MAX_FRAME_BYTES = 8192


async def _exactly(stream: trio.abc.Stream, size: int) -> bytes:
    data = b""
    while len(data) < size:
        chunk = await stream.receive_some(size - len(data))
        if not chunk:
            raise LinkError("the peer closed the connection while logging in")
        data += chunk
    return data


def _frame(code: int, fields: list[object]) -> bytes:
    body = encode(Described(code, fields))
    return struct.pack(">IBBH", len(body) + 8, 2, 1, 0) + body


async def _expect(stream: trio.abc.Stream, code: int) -> list[Any]:
    size, offset, kind, _ = struct.unpack(">IBBH", await _exactly(stream, 8))
    if kind == 1 and 8 <= offset * 4 < size <= _MAX_FRAME_BYTES:
        try:
            match decode(await _exactly(stream, size - 8), offset * 4 - 8)[0]:
                case Described(found, list() as fields) if found == code:
                    return [*fields, None, None]
        except ProtocolError:
            pass
    raise LinkError("the peer sent a SASL frame that makes no sense")


async def log_in(
    stream: trio.abc.Stream, user: str, password: Secret | None, *, external: bool
) -> str:
    """Returns the user that we are known as, which is empty if we are anonymous."""
    await stream.send_all(_HEADER)
    header = await _exactly(stream, 1)
    if header == _HEADER[:1]:  # a TLS alert is only seven bytes long
        header += await _exactly(stream, 7)
    else:
        header += await stream.receive_some(7)
    if header != _HEADER:
        raise LinkError(_not_amqp(header), lasting=True)
    offered = (await _expect(stream, _MECHANISMS))[0]
    offered = [str(name) for name in (offered if isinstance(offered, list) else [offered])]
    wanted = "PLAIN" if password else "EXTERNAL" if external else "ANONYMOUS"
    if offered == ["ANONYMOUS"]:
        wanted = "ANONYMOUS"  # the hub's TCP port, which has no users
    elif wanted == "ANONYMOUS" and user:
        raise LinkError(
            f"there is no password for user {user}; put it in the URL, in STAYSAIL_PASSWORD "
            "or in the file that STAYSAIL_PASSWORD_FILE names",
            lasting=True,
        )
    if wanted not in offered:
        raise LinkError(
            f"it does not offer SASL {wanted}, only {', '.join(offered)[:100]}; "
            "check the user, password and certificate settings",
            lasting=True,
        )
    await stream.send_all(_frame(_INIT, [Symbol(wanted), _response(wanted, user, password)]))
    code, told, *_ = await _expect(stream, _OUTCOME)
    if code != 0:
        cause = {
            "PLAIN": f"wrong password, or no such user: {user}",
            "EXTERNAL": "the client certificate or the socket's user was refused",
            "ANONYMOUS": "anonymous logins are refused; give a user and a password",
        }
        raise LinkError(f"login failed: {cause[wanted]}", lasting=code == 1)
    if wanted == "ANONYMOUS":
        return ""
    # The hub tells a client its name, which spares the client a look-up that could hang.
    return told.decode(errors="replace") if isinstance(told, bytes) and told and not user else user


def _response(mechanism: str, user: str, password: Secret | None) -> bytes:
    if mechanism == "PLAIN" and password:
        return f"\0{user}\0{password.reveal()}".encode(errors="surrogateescape")
    return b""


def _not_amqp(header: bytes) -> str:
    if header[:1] in (b"\x15", b"\x16"):
        return "this port speaks TLS; use amqps://"
    if header.startswith(b"AMQP\x00\x00\x09"):
        return "it speaks AMQP 0-9-1 only; Staysail needs AMQP 1.0, as in RabbitMQ 4"
    return f"it does not speak AMQP 1.0 with SASL (it said {header!r}); check the port"


async def admit(stream: trio.abc.Stream, user: str) -> str:
    """The server's side. ``user`` is who the socket says that the client is, if it can tell.

    Returns the client's user, which is empty if it is anonymous.
    """
    header = await _exactly(stream, 8)
    mechanisms = ("EXTERNAL", "ANONYMOUS") if user else ("ANONYMOUS",)
    if header != _HEADER:
        await stream.send_all(_HEADER)
        raise LinkError("the client does not speak AMQP 1.0 with SASL")
    await stream.send_all(_HEADER + _frame(_MECHANISMS, [mechanisms]))
    chosen = (await _expect(stream, _INIT))[0]
    if chosen not in mechanisms:
        await stream.send_all(_frame(_OUTCOME, [Ubyte(1)]))
        raise LinkError("the client chose a SASL mechanism that was not offered")
    user = user if chosen == "EXTERNAL" else ""
    await stream.send_all(_frame(_OUTCOME, [Ubyte(0), user.encode() or None]))
    return user
