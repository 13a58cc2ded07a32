"""What the gateway must know of the wire that a program speaks, and of where its calls go."""

from collections.abc import Callable

from msgspec import Struct

from relevo.models.encoding import Json
from relevo.models.messages import PartialMessagesReply
from relevo.models.partial_reply import PartialReply
from relevo.models.providers import WireName
from relevo.models.responses import PartialResponsesReply


class Wire(Struct, frozen=True):
    name: WireName
    path: str
    count_path: str
    models_path: str
    history_field: str
    cap_field: str
    reply_type: type[PartialReply]
    refusal_status: int  # one that its program does not try again
    broke_off: Callable[[str], Json]  # the event that ends a broken stream


class Upstream(Struct, frozen=True):
    url: str
    by_subscription: bool
    takes_cap: bool = True


MESSAGES = Wire(
    name="messages",
    path="/v1/messages",
    count_path="/v1/messages/count_tokens",
    models_path="/v1/models",
    history_field="messages",
    cap_field="max_tokens",
    reply_type=PartialMessagesReply,
    refusal_status=402,
    broke_off=lambda reason: {"type": "error", "error": {"type": "overloaded_error", "message": reason}},
)
RESPONSES = Wire(
    name="responses",
    path="/responses",
    count_path="/responses/input_tokens",
    models_path="/models",
    history_field="input",
    cap_field="max_output_tokens",
    reply_type=PartialResponsesReply,
    refusal_status=400,
    broke_off=lambda reason: {"type": "response.failed", "response": {"error": {"message": reason}}},
)
