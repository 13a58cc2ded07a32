import os
import re
import zlib
from pathlib import Path

import pytest

DOWNLOADING = re.compile(r"HF_HUB_|HF_ENDPOINT|SSL_CERT_|\w+_CA_BUNDLE|\w+_PROXY", re.IGNORECASE)


@pytest.fixture
def real_model(site):
    """The default embedding model, downloaded once and kept outside the checkout."""
    del site.env["SSL_CERT_FILE"]
    site.env |= {name: value for name, value in os.environ.items() if DOWNLOADING.match(name)}
    site.env |= {"RELEVO_MEMORY": "embedded", "FASTEMBED_CACHE_PATH": str(Path.home() / ".cache/relevo-test-models")}


@pytest.fixture
def embedded(site, provider):
    """Embeddings at the scripted provider, as Ollama: each word has a dimension. Gives the texts that it was sent."""
    texts = []

    def embed(body):
        texts.extend(body["input"])
        size = 300 + len(body["model"])
        words = [{zlib.crc32(word.encode()) % size for word in re.findall(r"\w+", text)} for text in body["input"]]
        data = [{"index": i, "embedding": [float(n in found) for n in range(size)]} for i, found in enumerate(words)]
        return {"data": data[::-1], "usage": {"prompt_tokens": 10 * len(words)}}

    provider.pages["/v1/embeddings"] = embed
    site.env |= {"RELEVO_MEMORY": "embedded", "RELEVO_EMBEDDINGS": "ollama/words", "OLLAMA_HOST": provider.url}
    return texts


@pytest.fixture
def finish(site, provider):
    """Ends a run with this answer, and gives its id."""

    async def finish(answer, shared_memory=True, **options):
        provider.on("[past]", answer)
        async with site.relevo(shared_memory=shared_memory) as relevo:
            return (await relevo.run("[past]", **options)).run_id

    return finish
