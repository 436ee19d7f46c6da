import pytest

from tests.explanation.asking import Desk


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)
