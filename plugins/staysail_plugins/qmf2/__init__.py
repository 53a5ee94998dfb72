"""Speaks QMFv2 through qpidd, for ``qmf2://`` and ``qmf2s://`` URLs."""

from staysail.dialect import Dialect

from .agent import AgentSide
from .console import ConsoleSide

__all__ = ["QMF2", "QMF2S"]

QMF2 = Dialect("QMFv2", 5672, False, AgentSide, ConsoleSide)
QMF2S = QMF2._replace(port=5671, tls=True)
