"""OpenAI's own models at another address. The newer ones take tools only over Responses, which not all servers have."""

from collections.abc import Callable

from msgspec.structs import replace

from relevo.domain.messages import Message, Reply
from relevo.domain.usage import Tokens
from relevo.models.conversation import USUAL, Manner, Wire
from relevo.models.failures import Refusal

NOT_SERVED = (404, 405, 501)


class ResponsesOrChat:
    """Keeps the conversation on both wires, until an answer shows which one the server has."""

    def __init__(self, responses: Wire, chat: Wire) -> None:
        self._wires = [responses, chat]
        self.size = max(responses.size, chat.size)

    def add(self, message: Message) -> None:
        before = [wire.size for wire in self._wires]
        for wire in self._wires:
            wire.add(message)
        self.size += max(wire.size - size for wire, size in zip(self._wires, before, strict=True))

    async def send(
        self,
        max_output: int,
        *,
        use_tools: bool = True,
        on_text: Callable[[str], None] | None = None,
        manner: Manner = USUAL,
    ) -> Reply:
        wire, *others = self._wires
        try:
            reply = await wire.send(max_output, use_tools=use_tools, on_text=on_text, manner=manner)
        except Refusal as refusal:
            if not others or refusal.status not in NOT_SERVED:
                raise
            reply = await (wire := others[0]).send(max_output, use_tools=use_tools, on_text=on_text, manner=manner)
        self._wires = [wire]
        wire.lessons = replace(wire.lessons, serves_responses=wire.endpoint.wire == "responses")
        return reply

    async def renew(self) -> Tokens | None:
        return await self._wires[0].renew()
