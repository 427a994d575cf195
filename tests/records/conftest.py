import pytest

from tests.records.kit import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
