import threading

import pytest

from longpaint.core import devices


@pytest.fixture
def use_accelerator(monkeypatch):
    """Returns a function after which the CPU takes the code paths of an accelerator. No thread may outlive the test."""
    threads = set(threading.enumerate())
    yield lambda: monkeypatch.setattr(devices, "HOST_DEVICE_TYPES", set())
    assert [thread for thread in set(threading.enumerate()) - threads if not thread.daemon] == []
