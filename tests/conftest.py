import pytest
from support.postgres import postgres_server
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


@pytest.fixture(scope="session")
def postgres():
    """One server for each test process. A test that stops it starts it again."""
    with postgres_server() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_url(request):
    if request.param == "sqlite":
        yield None
        return
    server = request.getfixturevalue("postgres")
    yield (url := server.database())
    server.sql(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")  # or each restart would replay them all


@pytest.fixture
def fleet(database_url, site):
    """`site`, on each store."""
    if database_url:
        site.env["RELEVO_DATABASE_URL"] = database_url
    return site
