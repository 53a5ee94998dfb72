"""The fleet for Prometheus: ``await render_metrics(seen)``, sent as ``CONTENT_TYPE``."""

from .render import CONTENT_TYPE, render_metrics

__all__ = ["CONTENT_TYPE", "render_metrics"]
