import os
from types import SimpleNamespace
from unittest import mock

import pytest

from relevo.cli.main import main


@pytest.fixture
def cli(site, capsys, monkeypatch):
    """The command in this process, with the site's environment alone."""
    monkeypatch.chdir(site.workspace)

    def run(*arguments, status=0):
        with mock.patch.dict(os.environ, site.env, clear=True):
            found = main(list(map(str, arguments)))
        out, err = capsys.readouterr()
        assert found == status, (out, err)
        return SimpleNamespace(out=out, err=err)

    return run


@pytest.fixture
def priced(site):
    site.configure('[models."openai/scripted"]\ncontext_window = 100000\ninput_price = 3\noutput_price = 15')
