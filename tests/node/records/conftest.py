import pytest

from tests.node.records.kit import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
