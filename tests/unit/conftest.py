import sys

import pytest


@pytest.fixture
def busy_switching():
    """Switch threads as often as CPython will, to bring races out."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)
