"""What a test does when a service that it needs cannot be had."""

import os

import pytest


def go_without(service, reason):
    """Skips the test, or fails it in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"CI never skips, and {service} is unavailable: {reason}", pytrace=False)
    pytest.skip(str(reason))
