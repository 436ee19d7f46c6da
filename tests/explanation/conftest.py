import pytest

from tests.explanation.runner import Runner


@pytest.fixture
def runner(tmp_path):
    return Runner(tmp_path)
