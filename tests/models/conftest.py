from contextlib import aclosing

import pytest
from support.provider import Provider

from relevo.models import Models


@pytest.fixture
def provider():
    with Provider() as provider:
        yield provider
    assert not provider.refused


@pytest.fixture
async def models(provider):
    others = {f"{name}_BASE_URL": f"{provider.url}/v1" for name in ("GEMINI", "OPENROUTER", "GROQ")}
    async with aclosing(Models(provider.env | others | {"OLLAMA_HOST": provider.url})) as models:
        yield models
