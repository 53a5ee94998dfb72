"""The agent as a guest: its thread, the host's loops, forks and exit."""
