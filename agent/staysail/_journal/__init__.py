"""Where events wait: a shared-memory ring that ``emit`` writes, and segment files behind it."""
