"""Ollama's window is often small, and it drops old messages to fit one without saying so."""

from typing import TYPE_CHECKING

from relevo.models.providers import Endpoint

if TYPE_CHECKING:
    from relevo.models.http import Http

USUAL_WINDOW = 4_096


def is_local(endpoint: Endpoint) -> bool:
    """Whether Ollama runs the model itself, for free, rather than in its paid cloud."""
    return endpoint.is_ollama and endpoint.host != "ollama.com" and not endpoint.name.endswith((":cloud", "-cloud"))


async def window(http: "Http", endpoint: Endpoint) -> int | None:
    """The window that the server gives this model, which it settles only when it loads it."""
    await http.json(endpoint, "/api/generate", {"model": endpoint.name, "stream": False})
    name = endpoint.name.lower()
    match await http.json(endpoint, "/api/ps"):
        case 200, {"models": list(loaded)}:
            for entry in loaded:
                match entry:
                    case {"name": str(found), "context_length": int(size)} if found.lower() in (name, f"{name}:latest"):
                        return size
    return None
