import pytest
from support.provider import Provider
from support.site import Site


@pytest.fixture
def provider():
    with Provider() as scripted:
        yield scripted


@pytest.fixture
def site(tmp_path, provider):
    with Site(tmp_path, provider) as made:
        yield made
    assert not provider.refused, "a real provider would have refused these requests"
