"""Raises and clears the incidents' findings while the pool runs."""

from .service import serve_incidents

__all__ = ["serve_incidents"]
