"""For plugins that speak another protocol over AMQP 1.0. ``docs/dialects.md`` explains it."""

from ._amqp.dialects import Dialect, Translator
from ._amqp.sliced import Message, Ulong
from ._amqp.translated import Local, matcher
from ._amqp.wire import Receiver, Sender, Wire

__all__ = [
    "Dialect",
    "Local",
    "Message",
    "Receiver",
    "Sender",
    "Translator",
    "Ulong",
    "Wire",
    "matcher",
]
