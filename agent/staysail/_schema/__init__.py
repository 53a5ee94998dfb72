"""Declarations: managed classes, events, their value types, and how they are described."""
