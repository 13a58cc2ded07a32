import pytest
from support.tools import Agent


@pytest.fixture
def agent(tmp_path):
    (tmp_path / "work").mkdir()
    return Agent(tmp_path / "work")
