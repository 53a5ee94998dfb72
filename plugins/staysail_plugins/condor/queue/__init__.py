"""A mirror of a schedd's queue, kept from its job_queue.log."""

from .ads import JobAd, Status
from .history import Files
from .mirror import Mirror
from .objects import JobServer
from .records import DamageError, Parser
from .service import serve_queue

__all__ = [
    "DamageError",
    "Files",
    "JobAd",
    "JobServer",
    "Mirror",
    "Parser",
    "Status",
    "serve_queue",
]
