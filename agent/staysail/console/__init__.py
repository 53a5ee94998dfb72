"""The operator's side: find agents, read their objects, call their methods, follow their events.

``open_console`` serves trio and asyncio, and ``connect`` plain threads. Neither needs the daemon's
classes. With them, ``Record.to``, ``EventRecord.to`` and ``remote`` give typed results.
"""

from .._protocol.directory import State
from .._schema.model import Field, Method, Schema, ValueType
from ._async import Console, Remote, Stream, open_console
from ._blocking import BlockingConsole, BlockingRemote, BlockingStream, connect
from ._records import AgentInfo, EventRecord, Gap, LinkStatus, Record, Results, SchemaInfo

__all__ = [
    "AgentInfo",
    "BlockingConsole",
    "BlockingRemote",
    "BlockingStream",
    "Console",
    "EventRecord",
    "Field",
    "Gap",
    "LinkStatus",
    "Method",
    "Record",
    "Remote",
    "Results",
    "Schema",
    "SchemaInfo",
    "State",
    "Stream",
    "ValueType",
    "connect",
    "open_console",
]
