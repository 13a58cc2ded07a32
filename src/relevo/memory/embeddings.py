"""Turning texts into vectors: on this machine with fastembed, or at Ollama or OpenAI."""

import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from relevo.domain.errors import RelevoError, UsageError
from relevo.domain.text import line
from relevo.domain.threads import in_own_thread
from relevo.models import failures, ollama
from relevo.models.providers import locate
from relevo.settings import Settings

if TYPE_CHECKING:
    from fastembed import TextEmbedding

DEFAULT = "Xenova/all-MiniLM-L6-v2"
SILENCE_SECONDS = 60
Vector = list[float]
_loading = threading.Lock()


class Embeddings:
    def __init__(self, settings: Settings, env: Mapping[str, str]) -> None:
        self.model = settings.memory.embeddings or f"fastembed/{DEFAULT}"
        self._env = env
        self._cache = Path(env.get("FASTEMBED_CACHE_PATH") or settings.home / "embeddings")
        self._endpoint = None if self.model.startswith("fastembed/") else locate(self.model, env)

    @property
    def is_free(self) -> bool:
        return self._endpoint is None or ollama.is_local(self._endpoint)

    async def embed(self, texts: Sequence[str]) -> tuple[list[Vector], int | None]:
        """The vectors, and the tokens that a provider counted for them."""
        if self._endpoint is None:
            return await in_own_thread(self._embed_here, texts), None
        from relevo.models.http import Http

        endpoint, http = self._endpoint, Http(SILENCE_SECONDS)
        if not (endpoint.key or endpoint.custom or endpoint.is_ollama):
            raise Refused(f"{self.model} needs a key. Set {endpoint.key_variable}, or choose other embeddings.")
        path = "/v1/embeddings" if endpoint.url.endswith("/v1") else "/embeddings"
        try:
            status, reply = await http.json(endpoint, path, {"model": endpoint.name, "input": list(texts)})
        finally:
            await http.aclose()
        if status == 200 and (found := _read(reply)) and len(found[0]) == len(texts):
            return found
        cause = f"{status}: {failures.shown(endpoint, str(reply))}" if status else "no answer"
        settings = f"memory.embeddings, {endpoint.url_variable} and {endpoint.key_variable}"
        kind = Refused if status >= 400 else RelevoError
        raise kind(f"{endpoint.host} gave no embeddings ({cause}). Check {settings}.")

    def _embed_here(self, texts: Sequence[str]) -> list[Vector]:
        with _loading:
            model = _load(self.model.partition("/")[2], self._cache)
        return [vector.tolist() for vector in model.embed(texts)]


class Refused(RelevoError):
    """The call was not served, so it cost nothing."""


def _read(reply: Any) -> tuple[list[Vector], int | None] | None:
    try:
        vectors = [list(map(float, each["embedding"])) for each in sorted(reply["data"], key=lambda d: d["index"])]
        return vectors, int((reply.get("usage") or {}).get("prompt_tokens", 0)) or None
    except (LookupError, TypeError, ValueError):
        return None


@cache
def _load(name: str, folder: Path) -> "TextEmbedding":
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType
    from loguru import logger

    logger.disable("fastembed")  # it logs each failed download, and the error below says enough
    known = {model["model"].lower() for model in TextEmbedding.list_supported_models()}
    if name.lower() not in known:
        if name != DEFAULT:
            raise UsageError(f"fastembed has no model {line(name, 80)!r}. Set memory.embeddings to one that it lists.")
        TextEmbedding.add_custom_model(name, PoolingType.MEAN, True, ModelSource(hf=name), dim=384)
    try:
        return TextEmbedding(name, cache_dir=str(folder))
    except Exception as error:  # noqa: BLE001 - the hub, the tokenizer and the ONNX runtime each raise their own
        raise RelevoError(
            f"The embedding model {name} could not be loaded ({line(str(error))}). Its first use downloads it "
            f"from huggingface.co into {folder}: check the network, or delete that folder."
        ) from None
