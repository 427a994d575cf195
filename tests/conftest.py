import os

os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # tests run side by side
os.environ.setdefault("GRPC_VERBOSITY", "NONE")

import pytest

from tests.kit import Network


@pytest.fixture
def network(tmp_path):
    """A running coordinator with no sites yet."""
    with Network(tmp_path) as running:
        yield running
