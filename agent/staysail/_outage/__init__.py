"""The broker-outage test suite."""
