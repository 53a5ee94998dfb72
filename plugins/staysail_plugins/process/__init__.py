"""Watches daemons that something else started."""
