"""For plugins that speak another protocol over AMQP 1.0. ``docs/dialects.md`` explains it."""

from ._amqp.dialects import Dialect
from ._amqp.sliced import Message, Ulong
from ._amqp.translated import Local, matcher
from ._amqp.wire import Sender, Wire

__all__ = ["Dialect", "Local", "Message", "Sender", "Ulong", "Wire", "matcher"]
