"""The objects and events that come from the mirror."""

from typing import Any

import staysail

from .mirror import Mirror


class JobServer(staysail.Managed, schema="condor.job_server"):
    """Answers questions about one schedd's jobs, from its queue's file.

    To add methods, subclass it under the same schema name and hand that to ``serve_queue``.
    """

    name: str = staysail.key(doc="The schedd's name.")
    pool: str = ""
    system: str = ""
    machine: str = ""

    def __init__(self, mirror: Mirror, **fields: Any) -> None:
        super().__init__(**fields)
        self._mirror = mirror
