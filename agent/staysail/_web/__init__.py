"""The web console: history, pages, the JSON API and metrics."""
