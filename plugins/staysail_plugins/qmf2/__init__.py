"""Speaks QMFv2 through qpidd, for ``qmf2://`` and ``qmf2s://`` URLs."""

from staysail.dialect import Dialect

from .agent import AgentSide
from .console import ConsoleSide

__all__ = ["QMF2", "QMF2S"]

QMF2 = Dialect(name="QMFv2", port=5672, tls=False, for_agent=AgentSide, for_console=ConsoleSide)
QMF2S = Dialect(name="QMFv2", port=5671, tls=True, for_agent=AgentSide, for_console=ConsoleSide)
