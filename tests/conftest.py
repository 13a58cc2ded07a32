import gc
import os
import signal

import pytest
from support.postgres import postgres_server
from support.provider import Provider
from support.site import Site
from support.warm import Warmth


def pytest_sessionstart():
    for number in signal.SIGHUP, signal.SIGINT:  # `nohup` and `&` ignore them, and children inherit only that
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests last as long as the process, so the garbage collector need not walk them again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(20_000)
        gc.enable()


@pytest.fixture
def provider():
    with Provider() as scripted:
        yield scripted


@pytest.fixture(scope="session")
def warmth(tmp_path_factory):
    return Warmth(tmp_path_factory.mktemp("warmth"))


@pytest.fixture
def site(tmp_path, provider, warmth):
    with Site(tmp_path, provider) as made:
        yield warmth.give(made)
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


@pytest.fixture
def built(site, tmp_path_factory):
    """A folder that the site's commands may write, where all the tests keep what takes long to compile."""
    own = tmp_path_factory.getbasetemp()
    (folder := (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "built").mkdir(exist_ok=True)
    site.configure(f'allow_write = ["{folder}"]')
    site.env["NODE_COMPILE_CACHE"] = str(folder / "node")
    return folder
