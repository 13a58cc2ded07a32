"""What each new home or process would otherwise work out again, made once for each test process."""

import subprocess

from relevo.agent.roles.loading import _built_in
from relevo.models.prices import PriceList


class Warmth:
    """It more than halves the CPU time of a short `relevo run`. The benchmarks' sites do without it."""

    def __init__(self, folder):
        _built_in(folder)
        prices = PriceList(folder)
        for model in "openai/scripted", "anthropic/scripted":
            prices[model]
        self._caches = {file.name: file.read_bytes() for file in folder.iterdir()}
        self._certificate = folder / "certificate.pem"
        kind = ["-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=unused", "-keyout", "/dev/null"]
        subprocess.run(["openssl", "req", *kind, "-out", self._certificate], check=True, capture_output=True)

    def give(self, site):
        """The caches that a first run leaves in the home, and one certificate to load in place of the machine's."""
        for name, content in self._caches.items():
            (site.home / name).write_bytes(content)
        site.env["SSL_CERT_FILE"] = str(self._certificate)
        site.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # or a project's pytest would load ours, which is slow
        return site
