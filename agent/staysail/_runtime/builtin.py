"""What every agent publishes about itself."""

from datetime import datetime
from typing import Any

from .._schema.classes import Event, Managed
from .._schema.markers import prop


class AgentHealth(Managed, schema="staysail.agent"):
    """The agent itself: its link to the broker, and the events that wait or were lost."""

    link: str = prop(default="connecting", doc="connecting, up or down")
    broker: str = prop(default="", doc="The broker in use, or the last one tried.")
    user: str = prop(default="", doc="The login; empty if anonymous.")
    last_error: str = prop(default="", doc="Why the link last failed.")
    reconnects: int = prop(default=0)
    backlog: int = prop(default=0, unit="events", doc="Not yet settled by the broker.")
    losses: dict[str, int] = prop(default_factory=dict, doc="What was dropped, by reason.")
    journal: str = prop(default="ok", doc="ok, or why events would not survive a crash.")
    journal_bytes: int = prop(default=0, unit="bytes")


class Audit(Event, schema="staysail.audit", severity="notice"):
    """A call or a write. One that runs the host's code is also recorded before it starts."""

    caller: str = prop(doc="The verified user; empty if there is none.")
    request: str = prop(doc="The same in the start and the outcome of one call.")
    action: str = prop(doc="call or set")
    schema: str
    key: dict[str, Any]
    member: str = prop(doc="The method, or the properties.")
    arguments: dict[str, Any] = prop(doc="Secret and unrecognised values are left out.")
    outcome: str = prop(doc="started, done, refused, failed or unknown")
    code: str = ""
    message: str = ""
    via: str = prop(default="", doc="The tool that the caller says it used, such as web.")


class UncleanExit(Event, schema="staysail.unclean_exit", severity="warning"):
    """The previous run under this name ended without a goodbye."""

    stream: str
    epoch: int
    pid: int
    last_seen: datetime
