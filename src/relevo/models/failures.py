"""The one place that decides what a failed call means, and how to say it."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from relevo.domain.errors import ModelError
from relevo.domain.messages import ToolCall
from relevo.domain.text import clean, line
from relevo.models import resets
from relevo.models.encoding import clean_json
from relevo.models.providers import Endpoint

SPENT = re.compile(r"insufficient_quota|credit.balance|spend_limit_exceeded|billing_error|billing_hard_limit")
CAPPED = re.compile(r"enforced_spend_limit_reached|reached your specified (workspace )?api usage limits")
TOO_LONG = re.compile(
    r"context.(length|window|size|limit)|contextwindowexceeded|(prompt|input) is too long|request.too.large"
    r"|input token count.*exceeds|reduce the length of the messages|maximum prompt length"
    r"|too many images|too much media|exceed context limit"
)
HANG_UP_SECONDS = 2  # a connection that is closed sooner, with no byte of answer, has had nothing written for it
BAD_CALL = "tool_use_failed"
BUSY = (429, 503, 529)
# An error inside a stream has no status of its own, so its code stands for one.
STATUS_OF_CODE = {
    "authentication|invalid_api_key": 401,
    "permission": 403,
    "not_found": 404,
    "rate_limit": 429,
    "overloaded": 529,
    "invalid|_policy|content_filter": 400,
}


class Complaint(NamedTuple):
    code: str
    message: str
    wait: float | None = None
    generated: str = ""  # a tool call that the provider could not use


class Refusal(ModelError):
    """A call that was not served, with what the provider said of it in lower case. That may hold a key."""

    def __init__(self, error: ModelError, status: int, words: str) -> None:
        super().__init__(str(error), error.kind, retry_after=error.retry_after, is_general=error.is_general)
        self.status, self.words = status, words


class MalformedCall(ModelError):
    """Groq answers a bad tool call with an error. As a call, it is checked here and the model is told its fault."""

    def __init__(self, generated: str) -> None:
        super().__init__("The model wrote a tool call that the provider could not use", billed=True)
        named = re.search(r'"name"\s*:\s*"([\w.-]+)"|<function=([\w.-]+)', generated)
        try:
            arguments = json.dumps(json.loads(generated)["arguments"])
        except (ValueError, LookupError, TypeError, RecursionError):
            arguments = f"not JSON: {generated}"
        self.call = ToolCall("", named[1] or named[2] if named else "unreadable_call", clean_json(arguments))


def refusal(endpoint: Endpoint, status: int, headers: Mapping[str, str], body: str) -> ModelError:
    """The provider answered with an error status, which costs nothing."""
    complaint = _parsed(body)
    if BAD_CALL in complaint.code:
        return MalformedCall(complaint.generated)
    return Refusal(_classify(endpoint, status, headers, complaint), status, complaint.message[:2000].lower())


def stream_error(endpoint: Endpoint, error: object, *, started: bool) -> ModelError:
    """An error event. Some providers accept a request and only then refuse it, before any work: that is free."""
    complaint = _read(error)
    if BAD_CALL in (code := complaint.code):
        return MalformedCall(complaint.generated)
    guesses = (status for pattern, status in STATUS_OF_CODE.items() if re.search(pattern, code))
    status = int(stated[0]) if (stated := re.search(r"\b[45]\d\d\b", code)) else next(guesses, 500)
    failure = _classify(endpoint, status, {}, complaint)
    refused = status in (401, 403, 404, 429, 529) or failure.kind in ("overflow", "account")
    failure.billed = started or not refused
    return failure


def unreachable(endpoint: Endpoint, cause: Exception) -> ModelError:
    reason = shown(endpoint, str(cause) or type(cause).__name__)
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return ModelError(f"The certificate of {endpoint.host} is not trusted ({reason}). Set SSL_CERT_FILE to its CA")
    fix = "Start it with `ollama serve`" if endpoint.is_ollama else "Check the network"
    message = f"Cannot reach {endpoint.host} ({reason}). {fix}, or set {endpoint.url_variable}"
    return ModelError(message, "transient", is_general=True)


def broken(endpoint: Endpoint, reason: str) -> ModelError:
    """The request was sent and no whole reply came, so the provider may have charged for it."""
    return ModelError(f"The reply of {endpoint.model} broke off: {shown(endpoint, reason)}", "transient", billed=True)


def silent(endpoint: Endpoint, seconds: float) -> ModelError:
    return broken(endpoint, f"nothing came for {seconds:g} s")


def hung_up(endpoint: Endpoint) -> ModelError:
    """The provider may have read the request, but it had no time to write."""
    failure = broken(endpoint, "the connection was lost")
    failure.unanswered = True
    return failure


def not_a_stream(endpoint: Endpoint, content_type: str, body: str) -> ModelError:
    what = shown(endpoint, f"{content_type or 'no content type'}: {body}")
    message = f"{endpoint.host} did not answer with a stream ({what}). Check {endpoint.url_variable}"
    return ModelError(message, billed="html" not in content_type)


def _classify(endpoint: Endpoint, status: int, headers: Mapping[str, str], complaint: Complaint) -> ModelError:
    code, message, wait, _ = complaint
    model, said, words = endpoint.model, shown(endpoint, message or code), f"{code} {message[:2000]}".lower()
    if status == 401 or re.search(r"api key not valid|valid api key", words):
        problem = "was refused" if endpoint.key else "is needed"
        return ModelError(f"{endpoint.key_variable} {problem} ({status}). Set a valid key", "account")
    if status < 500 and "anthropic-workspace-id" in words:
        fix = 'Set ANTHROPIC_CUSTOM_HEADERS="anthropic-workspace-id: ID"'
        return ModelError(f"{endpoint.key_variable} needs a workspace ({status}: {said}). {fix}", "account")
    if CAPPED.search(words):
        return ModelError(
            f"The {endpoint.provider} account is at its spend limit ({status}: {said}). Raise it", "account"
        )
    if status == 402 or SPENT.search(words):
        return ModelError(
            f"The {endpoint.provider} account is out of credit ({status}: {said}). Add credit to it", "account"
        )
    if status == 413 or (TOO_LONG.search(words) and (status != 429 or "request too large" in words)):
        return ModelError(f"The request is too long for {model} ({status}: {said})", "overflow")
    if _is_worth_retrying(status, headers):
        state = "is rate limited" if status == 429 else "is unavailable"
        wait = max(filter(None, [wait, asked := resets.in_headers(headers)]), default=asked)
        return ModelError(
            f"{model} {state} ({status}: {said})", "transient", retry_after=wait, is_general=status in BUSY
        )
    if status == 403:
        return ModelError(f"{endpoint.key_variable} may not use {model} (403: {said}). Check the key's access")
    if status == 404 and "max price" in words:
        fix = f'Set a higher input_price and output_price under [models."{model}"] in config.toml'
        return ModelError(f"Nobody serves {model} at the price that Relevo counts with (404: {said}). {fix}")
    if status in (404, 405) or status < 400:
        fix = f"Try `ollama pull {endpoint.name}`" if endpoint.is_ollama else "Check the model's name"
        where = f", and check {endpoint.url_variable}" if endpoint.custom else ""
        return ModelError(f"{model} was not found at {endpoint.host} ({status}: {said}). {fix}{where}")
    return ModelError(f"{model} refused the request ({status}: {said})")


def _is_worth_retrying(status: int, headers: Mapping[str, str]) -> bool:
    if (advice := headers.get("x-should-retry")) in ("true", "false"):
        return advice == "true"
    return status in (408, 409, 429) or status >= 500


def _read(error: Any) -> Complaint:
    """The codes and the message of an error, in any of the shapes that providers give it."""
    if isinstance(error, list) and error:
        return _read(error[0])
    if not isinstance(error, dict):
        return Complaint("", str(error))
    if error.get("error"):
        return _read(error["error"])
    details = error.get("details")
    codes = [*map(error.get, ("code", "type", "status")), isinstance(details, dict) and details.get("error_code")]
    message = str(error.get("message") or error.get("detail") or "")
    if isinstance(metadata := error.get("metadata"), dict) and metadata.get("raw"):  # OpenRouter's own words are vague
        cause = _parsed(raw) if isinstance(raw := metadata["raw"], str) else _read(raw)
        message = f"{message}: {cause.message or cause.code}"
    generated = str(error.get("failed_generation") or "")
    return Complaint(" ".join(map(str, filter(None, codes))), message, resets.in_details(details), generated)


def _parsed(body: str) -> Complaint:
    try:
        return _read(json.loads(body))
    except (ValueError, RecursionError):
        return Complaint("", body)


def shown(endpoint: Endpoint, text: str) -> str:
    for secret in endpoint.secrets:  # before shortening, which could leave half a key
        text = text.replace(secret, "[hidden]")
    return line(clean(text), 300)
