"""Watches daemons: their identity, health and logs."""

from .plugin import ProcessPlugin

__all__ = ["ProcessPlugin"]
