import logging
from contextlib import closing

import pytest

from benchmarks.faults.relay import Relay


@pytest.fixture
def no_internal_errors(caplog):
    """An error that nobody planned for is logged, by us, by gRPC or by asyncio. Bad input must cause none."""
    yield
    assert not [each.getMessage() for each in caplog.get_records("call") if each.levelno >= logging.ERROR]


@pytest.fixture
def relay():
    with closing(Relay("127.0.0.2", pace=0)) as running:
        yield running
