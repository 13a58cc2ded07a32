"""Every provider without a row in the table, through the LiteLLM library. It takes seconds to import."""

import asyncio
import json
import os
import time
import warnings
from contextlib import aclosing
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from relevo.domain.errors import ModelError, UsageError, needs_extra
from relevo.models import failures
from relevo.models.partial_reply import PartialReply
from relevo.models.providers import PROVIDERS, Endpoint

# Left to itself, it fetches files and loads any .env as it is imported.
QUIET_IMPORT = {
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_MODE": "PRODUCTION",
}
# By name, because they come from whichever HTTP library LiteLLM uses for the provider.
NEVER_SENT = {"ConnectError", "ConnectTimeout", "ClientConnectorError", "ClientConnectorDNSError"}
CLOSED = {"ReadError", "RemoteProtocolError", "ServerDisconnectedError", "ClientOSError"}
NO_ANSWER = {"Timeout", "ReadTimeout", *CLOSED}


@cache
def _library() -> Any:
    for name, value in QUIET_IMPORT.items():
        os.environ.setdefault(name, value)
    warnings.filterwarnings("ignore", ".*`ReadOnly` qualifier")  # pydantic's remarks on LiteLLM's types
    library: Any = import_module("litellm")
    library.suppress_debug_info = True  # or it prints advice to stdout
    library.disable_token_counter = True  # or it passes off its own guess as the provider's count
    return library


def check(endpoint: Endpoint) -> None:
    unknown = f"{endpoint.provider!r} is not a known provider. Use one of {', '.join(PROVIDERS)}"
    if not find_spec("litellm"):
        if endpoint.provider in PROVIDERS:
            raise needs_extra(endpoint.model, "litellm")
        raise UsageError(f"{unknown}. {needs_extra('Any other provider', 'litellm')}")
    if endpoint.provider not in _library().provider_list:
        raise UsageError(f"{unknown}, or one that LiteLLM serves")


def needs_key(endpoint: Endpoint) -> bool:
    return endpoint.key_variable in _library().validate_environment(_name(endpoint))["missing_keys"]


async def stream(silence: float, body: bytes, partial: PartialReply) -> None:
    library, endpoint, started = _library(), partial.endpoint, False
    request = json.loads(body) | {"model": _name(endpoint), "api_key": endpoint.key or None}
    request |= {"api_base": endpoint.url or None, "timeout": silence, "num_retries": 0, "max_retries": 0}
    request["drop_params"] = "tool_choice" in request  # not every provider can forbid tools
    if endpoint.headers:
        request["extra_headers"] = dict(endpoint.headers)
    if "claude" in endpoint.name and "tool_choice" not in request:  # nothing follows a last call
        request["cache_control_injection_points"] = [{"location": "message", "index": index} for index in (0, -1)]
    began = time.monotonic()
    try:
        async with aclosing(await library.acompletion(**request)) as chunks:
            started = True
            async with asyncio.timeout(silence) as quiet:  # its own time-out counts keep-alives as life
                async for chunk in chunks:
                    partial.take(json.dumps(chunk.model_dump(warnings=False)))
                    quiet.reschedule(asyncio.get_running_loop().time() + silence)
    except ModelError:
        raise
    except TimeoutError:
        raise failures.silent(endpoint, silence) from None
    except Exception as error:  # noqa: BLE001 - its errors share no base, and providers' own come through too
        raise _failure(endpoint, error, started, time.monotonic() - began) from None


def _name(endpoint: Endpoint) -> str:
    return f"{endpoint.provider}/{endpoint.name}"


def _failure(endpoint: Endpoint, error: Any, started: bool, seconds: float) -> ModelError:
    """LiteLLM gives every failure a status, even a time-out. What really happened is in the errors behind it."""
    causes: list[Any] = [error]
    while (cause := causes[-1].__cause__ or causes[-1].__context__) and cause not in causes:
        causes.append(cause)
    kinds = {type(cause).__name__ for cause in causes}
    if not started and kinds & NEVER_SENT:
        return failures.unreachable(endpoint, causes[-1])
    if not started and kinds & CLOSED and seconds < failures.HANG_UP_SECONDS:
        return failures.hung_up(endpoint)
    if started or kinds & NO_ANSWER:
        return failures.broken(endpoint, str(error))
    code = " ".join(str(getattr(cause, "code", None) or "") for cause in causes)
    body = json.dumps({"code": code, "message": str(error)})
    status, headers = getattr(error, "status_code", None), getattr(error, "litellm_response_headers", None)
    return failures.refusal(endpoint, int(status or 400), headers or {}, body)
