import pytest

from tests.cli.shell import Shell


@pytest.fixture
def sendonce(world):
    return Shell(world)
