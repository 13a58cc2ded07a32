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
    cap_field: str
    reply_type: type[PartialReply]
    refusal_status: int  # one that its program does not try again
    broke_off: Callable[[str], Json]  # the event that ends a broken stream
    asking: Callable[[str], Json]  # the fields of a request that holds only this text


class Upstream(Struct, frozen=True):
    url: str
    by_subscription: bool
    takes_cap: bool = True


MESSAGES = Wire(
    name="messages",
    path="/v1/messages",
    count_path="/v1/messages/count_tokens",
    models_path="/v1/models",
    cap_field="max_tokens",
    reply_type=PartialMessagesReply,
    refusal_status=402,
    broke_off=lambda reason: {"type": "error", "error": {"type": "overloaded_error", "message": reason}},
    asking=lambda text: {"messages": [{"role": "user", "content": text}]},
)
RESPONSES = Wire(
    name="responses",
    path="/responses",
    count_path="/responses/input_tokens",
    models_path="/models",
    cap_field="max_output_tokens",
    reply_type=PartialResponsesReply,
    refusal_status=400,
    broke_off=lambda reason: {"type": "response.failed", "response": {"error": {"message": reason}}},
    asking=lambda text: {"input": [{"role": "user", "content": text}], "store": False},
)
